"""Networks from standardised observations to [batch, embedding], such as RND's two."""

import copy
import math

import torch
from torch import Tensor, nn

from rollick.arrays import VECTOR
from rollick.data.preprocessor import Preprocessor
from rollick.errors import InputError, describe
from rollick.nets.convolution import CNN
from rollick.nets.encoders import UserEncoder
from rollick.nets.mlp import MLP, initialize_orthogonally
from rollick.recording.recorder import Tensors
from rollick.settings.curiosity import Curiosity
from rollick.settings.references import Reference

_VECTOR_EMBEDDING, _IMAGE_EMBEDDING = 64, 512
_LEAK = 0.01


class Embedder(nn.Module):
    """A CNN for each image, and then an MLP over their features and the vector."""

    def __init__(
        self, view: Preprocessor, settings: Curiosity, size: int, *, is_target: bool
    ) -> None:
        super().__init__()
        self.size, self._is_target = size, is_target
        is_one_image = len(view.image_shapes) == 1 and not view.vector_size
        # On a lone image, the target ends with one linear layer and the predictor with three.
        width = size if is_one_image and is_target else _IMAGE_EMBEDDING
        self.images = nn.ModuleDict(
            {key: CNN(shape, width, slope=_LEAK) for key, shape in view.image_shapes.items()}
        )
        self.mlp: MLP | None = None
        if not (is_one_image and is_target):
            hidden = [_IMAGE_EMBEDDING] if is_one_image else settings.net_arch
            widths = [view.vector_size + width * len(self.images), *hidden, size]
            self.mlp = MLP(widths, "tanh" if is_target else "relu")
        initialize_orthogonally(self if is_one_image else self.images, math.sqrt(2))
        if is_target and self.mlp is not None:
            _make_rough(self.mlp, settings.target_scale)

    def forward(self, inputs: Tensors) -> Tensor:
        images = [cnn(inputs[key]) for key, cnn in self.images.items()]
        images = images if self._is_target else [each.relu() for each in images]
        features = torch.cat([inputs[VECTOR], *images], dim=1)
        return features if self.mlp is None else self.mlp(features)


@torch.no_grad()
def _make_rough(network: MLP, scale: float) -> None:
    """With the usual small weights, a target on few inputs is nearly linear.

    The predictor would then match it even where it has never been, and the bonus would die.
    """
    *hidden, last = network.linears
    for layer in network.linears:
        layer.weight.normal_(0, (1 if layer is last else scale) / math.sqrt(layer.in_features))
        layer.bias.zero_()
    hidden[0].bias.normal_(0, scale)


def build_pair(
    view: Preprocessor, settings: Curiosity
) -> tuple[Embedder | UserEncoder, Embedder | UserEncoder]:
    """The target and the predictor: the user's where there are any, and ours to match."""
    target: Embedder | UserEncoder | None = _users("target", settings.target, view)
    predictor: Embedder | UserEncoder | None = _users("predictor", settings.predictor, view)
    sizes = {each.size for each in (target, predictor) if each} | {settings.embedding} - {None}
    if len(sizes) > 1:
        raise InputError(
            f"curiosity: the target, the predictor and embedding must agree on one width, but "
            f"they have {' and '.join(sorted(map(str, sizes)))}."
        )
    size = sizes.pop() if sizes else None
    size = size or (_IMAGE_EMBEDDING if view.image_shapes else _VECTOR_EMBEDDING)
    target = target or Embedder(view, settings, size, is_target=True)
    predictor = predictor or Embedder(view, settings, size, is_target=False)
    learned = [each for each in predictor.parameters() if each.requires_grad]
    if not learned:
        raise InputError("curiosity.predictor has no weights to train. Give it some.")
    if any(_is_same_draw(ours, theirs) for ours in learned for theirs in target.parameters()):
        raise InputError(
            "curiosity: the target and the predictor share weights, so the bonus would say "
            "nothing. Give each a network of its own."
        )
    return target, predictor


def _is_same_draw(first: Tensor, second: Tensor) -> bool:
    """Weights that start out constant, as many biases do, are equal without being shared."""
    return torch.equal(first, second) and bool(first.min() < first.max())


def _users(name: str, reference: Reference | None, view: Preprocessor) -> UserEncoder | None:
    if reference is None:
        return None
    made = reference.resolve(f"curiosity.{name}", nn.Module)
    try:
        if isinstance(made, nn.Module):
            return UserEncoder(view, lambda _: copy.deepcopy(made))
        return UserEncoder(view, lambda space: copy.deepcopy(made(space, **reference.keywords)))
    except Exception as error:
        raise InputError(
            f"curiosity.{name} raised {describe(error)}. It must be a torch.nn.Module, or a class "
            "of one that is built from the observation space, and map a batch of observations to "
            "[batch, embedding]."
        ) from error
