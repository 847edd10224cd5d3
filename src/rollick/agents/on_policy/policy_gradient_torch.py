"""The policy-gradient loss and its epochs, in plain PyTorch. `policy_gradient` is the agent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.agents.base import Diverged
from rollick.agents.on_policy.chunks import Chunks
from rollick.arrays import Array, Arrays, Carry, take
from rollick.kernels.optimizer import OptimizerConfig
from rollick.kernels.policy_gradient import (
    CLIP_FRACTION,
    ENTROPY,
    INTRINSIC_VALUE_LOSS,
    KL,
    METRICS,
    POLICY_LOSS,
    VALUE_LOSS,
    Objective,
    Targets,
)
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.encoders import Tensors, to_tensors
from rollick.nets.network import Inputs
from rollick.nets.optimizer import Optimizer


def loss(
    network: ActorCritic, inputs: Inputs, targets: Tensors, objective: Any
) -> tuple[Tensor, Tensor]:
    """A minibatch's loss, and `METRICS` but for the last.

    `targets` has the fields of `Targets`. `objective` is an `Objective` with None for what is off.
    """
    features = network.features(inputs)
    outputs = network.outputs(features[0])
    log_probabilities, entropies = network.distribution.evaluate_actions(
        outputs, targets["actions"]
    )
    entropy = entropies.mean()

    advantages = targets["advantages"]
    if objective.normalizes_advantages and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    figures = outputs.new_zeros(len(METRICS) - 1)
    if objective.clip_range is None:
        policy_loss = -(advantages * log_probabilities).mean()
    else:
        log_ratios = log_probabilities - targets["log_probabilities"]
        ratios = log_ratios.exp()
        clipped = ratios.clamp(1 - objective.clip_range, 1 + objective.clip_range)
        policy_loss = -torch.minimum(ratios * advantages, clipped * advantages).mean()
        with torch.no_grad():
            drift = torch.stack([ratios - 1 - log_ratios, -log_ratios, clipped != ratios])
            figures[KL : CLIP_FRACTION + 1] = drift.mean(1)

    total = policy_loss
    figures[POLICY_LOSS], figures[ENTROPY] = policy_loss.detach(), entropy.detach()
    if network.critic is not None:
        values, old = network.values(features[-1]), targets["values"][:, :1]
        if (limit := objective.value_clip_range) is not None:
            # Only the environment's own stream is clipped.
            values = torch.cat([old + (values[:, :1] - old).clamp(-limit, limit), values[:, 1:]], 1)
        errors = (values - targets["returns"]).square().mean(0)
        total, errors = total + objective.value_weight * errors.sum(), errors.detach()
        figures[VALUE_LOSS], figures[INTRINSIC_VALUE_LOSS] = errors[0], errors[1:].sum()
    if objective.entropy_weight is not None:
        total = total - objective.entropy_weight * entropy
    if network.decoder is not None:
        error = network.reconstruction_loss(features[0], inputs)
        total, figures[-1] = total + network.decoder.weight * error, error.detach()
    return total, figures


class Torch:
    """The three computations that define the algorithm. `Kernels` has the same three."""

    def __init__(self, network: ActorCritic, device: torch.device) -> None:
        self.network = network
        self.device = device
        self.loss: Callable[..., tuple[Tensor, Tensor]] = loss

    def act(self, inputs: Arrays, carry: Carry, first: Array, noise: Array) -> tuple[Array, Carry]:
        network = self.network
        with torch.inference_mode():
            features, carry = network.step(to_tensors(inputs, self.device), carry, first)
            outputs = network.outputs(features)
            if not math.isfinite(outputs.sum().item()):
                raise Diverged("the policy's output")
            shifts = torch.from_numpy(noise.astype(np.float32)).to(self.device)
            actions = network.distribution.sample(outputs, shifts).cpu().numpy()
        if actions.dtype == np.float32 and not np.isfinite(actions).all():
            raise Diverged("the policy's output")
        return actions.astype(np.float32), carry

    @torch.inference_mode()
    def evaluate_actions(
        self, inputs: Arrays | list[Tensor], actions: Array | None
    ) -> tuple[Array, Array]:
        """Log-probabilities [rows], or zeros without `actions`, and values [rows, streams].

        With memory, `inputs` are its outputs.
        """
        network = self.network
        features = inputs if isinstance(inputs, list) else [network.encode(inputs, self.device)]
        values = network.values(features[-1]).cpu().numpy()
        if actions is None:
            return np.zeros(len(values), np.float32), values
        taken = torch.from_numpy(actions).to(self.device)
        logs, _ = network.distribution.evaluate_actions(network.outputs(features[0]), taken)
        return logs.cpu().numpy(), values

    def learn(
        self,
        inputs: Arrays | Chunks,
        targets: Targets,
        orders: Array,
        bounds: Array,
        objective: Objective,
        optimizer: Optimizer,
        rule: OptimizerConfig,
    ) -> Array:
        """Step on each minibatch that `bounds` cuts from `orders`; return mean `METRICS`.

        `orders` [epochs, units] holds rows of `inputs` or, with memory, its chunks.
        """
        history, terms = [], self._terms(objective)
        self.network.train()
        for units in (units for order in orders for units in np.split(order, bounds[1:-1])):
            minibatch: Inputs
            if isinstance(inputs, Chunks):
                minibatch, rows = inputs.minibatch(units)
            else:
                minibatch, rows = to_tensors(take(inputs, units), self.device), units
            wanted = to_tensors(take(targets._asdict(), rows), self.device)
            total, figures = self.loss(self.network, minibatch, wanted, terms)
            norm, metrics = optimizer.differentiate(total), figures.tolist()
            history.append([*metrics, norm])
            if metrics[KL] > objective.kl_limit or not math.isfinite(norm):
                break
            optimizer.step(rule, norm)
        self.network.eval()
        return np.mean(history, axis=0)

    def _terms(self, objective: Objective) -> Objective:
        terms: dict[str, Any] = {}
        for name in ("clip_range", "value_clip_range", "entropy_weight", "value_weight"):
            value = getattr(objective, name)
            if value == (0 if name == "entropy_weight" else math.inf):
                terms[name] = None
            elif self.loss is not loss:
                # torch.compile would build a new graph for each value of a plain number.
                terms[name] = torch.tensor(value, device=self.device)
        return objective._replace(**terms)
