"""A replay's sample, on the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from rollick.data.sampler import Sample
from rollick.nets.encoders import to_tensors
from rollick.nets.network import Inputs, Network, Sequences


class Minibatch(NamedTuple):
    """`returns` and `discounts` are [batch, 1]."""

    inputs: Inputs
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_inputs: Inputs


def to_minibatch(sample: Sample, network: Network, device: torch.device) -> Minibatch:
    """For `network`, and any other whose memories have the same shapes."""
    tensors = to_tensors(sample.inputs, device)
    inputs: Inputs
    next_inputs: Inputs
    if (windows := sample.windows) is None or sample.next_rows is None:
        inputs, next_inputs = tensors, to_tensors(sample.next_inputs, device)
    else:
        carries = network.blank_carries(windows.ages)
        inputs = Sequences(tensors, windows.first, carries, windows.rows, windows.burn_in)
        next_inputs = inputs._replace(rows=sample.next_rows)
    steps = sample.actions, sample.returns[:, None], sample.discounts[:, None]
    actions, returns, discounts = (torch.from_numpy(each).to(device) for each in steps)
    return Minibatch(inputs, actions, returns, discounts, next_inputs)
