"""The multilayer perceptron that every head is made of."""

import itertools
from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional

from rollick.errors import InputError
from rollick.settings.base import Settings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": Tensor.tanh,
    "relu": Tensor.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "leakyrelu": functional.leaky_relu,
    "silu": functional.silu,
    "mish": functional.mish,
    "selu": functional.selu,
    "sigmoid": Tensor.sigmoid,
    "softplus": functional.softplus,
}


class MLP(nn.Module):
    """[..., widths[0]] -> [..., widths[-1]], with the activation between the layers.

    With `layer_norm` (Ba et al., arXiv 1607.06450), that comes before each activation.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        dropout: Sequence[float] = (),
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self._dropout = {layer: share for layer, share in enumerate(dropout) if share}
        self.linears = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
        self.layers = nn.ModuleList(self.linears)
        self.activation = activation
        self._norms = [nn.LayerNorm(width) for width in widths[1:-1] if layer_norm]
        self.norms = nn.ModuleList(self._norms)
        self._input_norms: list[nn.Module] = []
        # Reaching a parameter through its module takes as long as a small layer's arithmetic.
        self._weights = [(layer.weight, layer.bias) for layer in self.linears]

    def normalize_inputs(self, build: Callable[[int], nn.Module]) -> None:
        """Put a module, which is built from the width, before each layer."""
        self._input_norms = [build(layer.in_features) for layer in self.linears]
        self.input_norms = nn.ModuleList(self._input_norms)

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(self.hidden(features), *self._weights[-1])

    def hidden(self, features: Tensor) -> Tensor:
        """What the last layer reads."""
        activate = ACTIVATIONS[self.activation]
        for layer, (weight, bias) in enumerate(self._weights[:-1]):
            if self._input_norms:
                features = self._input_norms[layer](features)
            features = functional.linear(features, weight, bias)
            features = activate(self._norms[layer](features) if self._norms else features)
            if self.training and layer in self._dropout:
                features = functional.dropout(features, self._dropout[layer])
        return self._input_norms[-1](features) if self._input_norms else features


def head(widths: Sequence[int], settings: Settings, *, is_critic: bool) -> MLP:
    for name in ("dropout", "layer_weight_decay"):
        if (given := len(getattr(settings, name))) > len(widths) - 2:
            raise InputError(
                f"{name} has {given} values, but a network has {len(widths) - 2} hidden layers. "
                "Give at most one for each in net_arch."
            )
    layer_norm = is_critic if settings.layer_norm == "critics" else bool(settings.layer_norm)
    return MLP(widths, settings.activation_fn, settings.dropout, layer_norm=layer_norm)


def initialize_orthogonally(module: nn.Module, gain: float) -> None:
    """Saxe et al., arXiv 1312.6120, for every linear and convolutional layer in `module`."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            # A channels-last weight cannot be filled in place.
            weight = nn.init.orthogonal_(layer.weight.new_empty(layer.weight.shape), gain)
            layer.weight.data.copy_(weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
