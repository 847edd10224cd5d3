"""What an off-policy loss sees of a replay's sample."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from rollick.agents.actor import Actor
from rollick.arrays import MASK, Array, Arrays, prefixed, unprefixed
from rollick.data.sampler import Sample, Sampler
from rollick.nets.network import Inputs, Network, Sequences
from rollick.recording.padding import masked_mean, padding
from rollick.recording.recorder import Tensors, to_tensor
from rollick.settings.replay import ReplaySettings


class ReplayBatch(NamedTuple):
    """A minibatch. A target is `returns + discounts * value(next_observations)`."""

    observations: Inputs
    """For a network to read."""
    actions: Tensor
    """[rows, components]: indices as floats, or continuous actions from -1 to 1."""
    returns: Tensor
    """[rows, 1]: the discounted rewards of up to `n_steps` steps."""
    discounts: Tensor
    """[rows, 1]: gamma to the number of those steps, or 0 after a termination."""
    next_observations: Inputs
    weights: Tensor | float
    """[rows, 1]: the importance-sampling weights of prioritised replay. Otherwise 1."""
    noise: Tensor
    """[sets, rows, components], standard normal: as many sets as the algorithm asks for."""
    mask: Tensor | None
    """[rows]: 0 for the copies that pad a minibatch to a size that is recorded."""
    action_masks: Tensor | None = None
    """[rows, choices]: 1 where a choice was legal. None without `action_mask`."""
    next_action_masks: Tensor | None = None

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` [rows, ...], without the padding."""
        return masked_mean(values, self.mask)


def to_inputs(
    sample: Sample, steps: int, size: int, pads: bool, noise: Array | None = None
) -> Arrays:
    """The sample as `steps` minibatches of `size` rows. With memory it is one, of at most so many.

    If it `pads`, copies of rows then fill that up.
    """
    rows = {"actions": sample.actions, "returns": sample.returns, "discounts": sample.discounts}
    if sample.weights is not None:
        rows["weights"] = sample.weights
    seen, following, windows = dict(sample.inputs), dict(sample.next_inputs), sample.windows
    if MASK in seen:
        now, later = (windows.rows, sample.next_rows) if windows else (slice(None), slice(None))
        rows |= {"masks": seen.pop(MASK)[now], "next_masks": following.pop(MASK)[later]}
    if windows is None:
        rows |= prefixed("inputs", seen) | prefixed("next", following)
        inputs = {name: x.reshape(steps, size, *x.shape[1:]) for name, x in rows.items()}
    else:
        assert sample.next_rows is not None
        rows |= {"rows": windows.rows, "next_rows": sample.next_rows}
        count = len(windows.rows)
        places, mask = padding(np.array([count]), size if pads else count)
        whole = prefixed("inputs", seen) | {"first": windows.first, "ages": windows.ages}
        inputs = {name: each[places] for name, each in rows.items()} | {"mask": mask}
        inputs |= {name: each[None] for name, each in whole.items()}
        noise = noise if noise is None else noise[:, :, places[0]]
    return inputs if noise is None else inputs | {"noise": noise}


def to_batch(tensors: Tensors, network: Network, settings: ReplaySettings) -> ReplayBatch:
    """For `network`, and any other whose memories have the same shapes."""
    inputs, actions = unprefixed("inputs", tensors), tensors["actions"]
    both: tuple[Inputs, Inputs] = inputs, unprefixed("next", tensors)
    if network.memories:
        first, carries = (
            tensors["first"],
            [each.blank(tensors["ages"]) for each in network.memories],
        )
        burn_in = len(first) - settings.chunk_length() - settings.n_steps
        sequences = Sequences(inputs, first, carries, tensors["rows"], burn_in)
        both = sequences, sequences._replace(rows=tensors["next_rows"])
    return ReplayBatch(
        both[0],
        actions,
        tensors["returns"][:, None],
        tensors["discounts"][:, None],
        both[1],
        tensors["weights"][:, None] if "weights" in tensors else 1.0,
        tensors["noise"] if "noise" in tensors else actions[None][:0],
        tensors.get("mask"),
        tensors.get("masks"),
        tensors.get("next_masks"),
    )


def batch_at(
    slots: Array,
    sampler: Sampler,
    actor: Actor,
    settings: ReplaySettings,
    random: np.random.Generator,
) -> tuple[ReplayBatch, Sample]:
    """The steps at `slots`, to measure something on outside a gradient step."""
    sample, device = sampler(slots, random), actor.backend.device
    inputs = to_inputs(sample, 1, len(sample.actions), pads=False)
    tensors = {name: to_tensor(each[0]).to(device) for name, each in inputs.items()}
    return to_batch(tensors, actor.network, settings), sample
