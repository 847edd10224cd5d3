"""Critic Regularized Regression, by which SAC and TQC pretrain: Wang et al., arXiv 2006.15134.

The critics learn as usual. The actor imitates logged actions, each as much as the critics prefer it
to the actor's own:

    loss = -f(A) log pi(a | s),    A = Q(s, a) - mean or max of Q(s, a') over samples a' of pi
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rollick.agents.off_policy.batch import ReplayBatch
from rollick.nets.distributions import squashed_log_prob, squashed_normal
from rollick.recording.recorder import Tensors
from rollick.settings.pretrain import Pretrain

if TYPE_CHECKING:
    from rollick.agents.off_policy.discrete_sac import DiscreteSAC
    from rollick.agents.off_policy.sac import SAC

_LARGEST_WEIGHT = 20.0
_LARGEST_ACTION = 0.999
"""tanh never reaches a bound, so logged actions that sit on one are moved in this far."""

Terms = tuple[Tensor, Tensor, Tensor]
"""The logged actions' log-probabilities and advantages, and the policy's entropy: [rows, 1]."""


def imitation_weights(advantages: Tensor, options: Pretrain) -> Tensor:
    """f(A): 1 for behaviour cloning, [A > 0], or min(exp(A / temperature), 20)."""
    if options.strategy == "bc":
        return torch.ones_like(advantages)
    if options.strategy == "binary":
        return (advantages > 0).float()
    return (advantages / options.exp_temperature).exp().clamp(max=_LARGEST_WEIGHT)


def gradient_step(
    sac: "SAC", batch: ReplayBatch, terms: Callable[[Any, ReplayBatch], Terms]
) -> Tensors:
    alpha = sac.temperature.alpha()
    metrics = sac.update_critics(batch, alpha)
    log_probs, advantages, entropies = terms(sac, batch)
    loss = -batch.mean(imitation_weights(advantages, sac.settings.pretrain) * log_probs)
    sac.minimize(sac.policy, loss)
    # An imitating actor ignores alpha, so raising it for more entropy would never end.
    entropy = batch.mean(entropies)
    sac.temperature.learn(entropy.clamp(min=sac.temperature.target_entropy))
    return metrics | {"actor_loss": loss, "entropy": entropy, "ent_coef": alpha}


def continuous_terms(sac: "SAC", batch: ReplayBatch) -> Terms:
    critics, options = sac.critics.network, sac.settings.pretrain
    means, log_std = sac.actor.normal(sac.policy.network(batch.observations))
    with torch.no_grad():
        own, own_log_probs = squashed_normal(means, log_std, batch.noise[1:])
        advantages = torch.zeros_like(batch.returns)
        if options.strategy != "bc":
            features = critics.features(batch.observations)[0]
            others = torch.cat([sac.pool(critics.outputs(features, each)) for each in own], 1)
            baseline = others.amax(1) if options.reduce == "max" else others.mean(1)
            advantages = sac.pool(critics.outputs(features, batch.actions)) - baseline[:, None]
    unsquashed = batch.actions.clamp(-_LARGEST_ACTION, _LARGEST_ACTION).atanh()
    return (
        squashed_log_prob(unsquashed, (unsquashed - means) / log_std.exp(), log_std),
        advantages,
        -own_log_probs[-1],
    )


def discrete_terms(sac: "DiscreteSAC", batch: ReplayBatch) -> Terms:
    """Nothing is sampled: the mean, or the best of so many draws, is taken in expectation."""
    options, logged = sac.settings.pretrain, batch.actions.long()
    log_probs = sac.policy.network(batch.observations).log_softmax(1)
    with torch.no_grad():
        q = sac.all_q(sac.critics.network, batch.observations).amin(1)
        ranked, order = q.sort(dim=1, stable=True)
        probs = log_probs.exp().gather(1, order)
        if options.reduce == "max":
            up_to, draws = probs.cumsum(1), options.n_action_samples
            probs = up_to**draws - (up_to - probs) ** draws
        advantages = q.gather(1, logged) - (probs * ranked).sum(1, keepdim=True)
        entropies = -(log_probs.exp() * log_probs).sum(1, keepdim=True)
    return log_probs.gather(1, logged), advantages, entropies
