"""Critic Regularized Regression, by which SAC and TQC pretrain: Wang et al., arXiv 2006.15134.

The critics learn as usual. The actor imitates logged actions, each as much as the critics prefer it
to the actor's own:

    loss = -f(A) log pi(a | s),    A = Q(s, a) - mean or max of Q(s, a') over samples a' of pi
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rollick.agents.off_policy.batch import ReplayBatch
from rollick.nets.choices import expectation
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
    weights = batch.weights * imitation_weights(advantages, sac.settings.pretrain)
    loss = -batch.mean(weights * log_probs)
    sac.minimize(sac.policy, loss)
    # An imitating actor ignores alpha, so raising it for more entropy would never end.
    entropy = batch.mean(entropies)
    sac.temperature.learn((entropy - sac.target_entropy(batch)).relu())
    return metrics | {"actor_loss": loss, "entropy": entropy, "ent_coef": alpha}


def continuous_terms(sac: "SAC", batch: ReplayBatch) -> Terms:
    critics, options = sac.critics.network, sac.settings.pretrain
    means, log_std = sac.actor.normal(sac.policy.network(batch.observations))
    with torch.no_grad():
        sampled, sampled_log_probs = squashed_normal(means, log_std, batch.noise[1:])
        advantages = torch.zeros_like(batch.returns)
        if options.strategy != "bc":
            features = critics.features(batch.observations)[-1]
            sampled_q = torch.cat([sac.pool(critics.outputs(features, a)) for a in sampled], 1)
            baseline = sampled_q.amax(1) if options.reduce == "max" else sampled_q.mean(1)
            advantages = sac.pool(critics.outputs(features, batch.actions)) - baseline[:, None]
    return logged_log_prob(batch.actions, means, log_std), advantages, -sampled_log_probs[-1]


def discrete_terms(sac: "DiscreteSAC", batch: ReplayBatch) -> Terms:
    """Only a continuous part is sampled. For each choice, the mean or the best of so many draws is
    taken in expectation.
    """
    options, actor, count = sac.settings.pretrain, sac.actor, sac.actor.actions.continuous
    outputs = sac.policy.network(batch.observations)
    logged_log_probs = actor.log_prob(outputs, batch.action_masks, batch.actions)

    with torch.no_grad():
        log_probs = actor.log_probs(outputs, batch.action_masks)
        probs, critics = log_probs.exp(), sac.critics.network
        features, entropies = (
            critics.features(batch.observations)[-1],
            -expectation(probs, log_probs),
        )

        def lowest_q(continuous: Tensor | None) -> Tensor:
            return sac.lowest_q(critics.outputs(features, continuous), probs)

        def baseline(q: Tensor) -> Tensor:
            draws = options.n_action_samples if options.reduce == "max" else 1
            best = actor.choices.apply(functools.partial(_expected_best, draws), q, probs)
            return best.mean(1, keepdim=True)

        q = lowest_q(batch.actions[:, :count] if count else None)
        sampled_q = [q]
        if count:
            sampled, sampled_log_probs = squashed_normal(*actor.normal(outputs), batch.noise[1:])
            sampled_q, entropies = [*map(lowest_q, sampled)], entropies - sampled_log_probs[-1]
        baselines = torch.cat([*map(baseline, sampled_q)], 1)
        value = baselines.amax(1) if options.reduce == "max" else baselines.mean(1)
        advantages = actor.choices.mean_of(q, batch.actions[:, count:]) - value[:, None]
    return logged_log_probs, advantages, entropies


def logged_log_prob(actions: Tensor, means: Tensor, log_std: Tensor) -> Tensor:
    """Of logged continuous actions, [rows, 1]."""
    unsquashed = actions.clamp(-_LARGEST_ACTION, _LARGEST_ACTION).atanh()
    return squashed_log_prob(unsquashed, (unsquashed - means) / log_std.exp(), log_std)


def _expected_best(draws: int, q: Tensor, probs: Tensor) -> Tensor:
    """The expectation of the highest `q` [..., choices] among so many draws, [..., 1]."""
    if draws > 1:
        q, order = q.sort(dim=-1, stable=True)
        probs = probs.gather(-1, order)
        up_to = probs.cumsum(-1)
        probs = up_to**draws - (up_to - probs) ** draws
    return expectation(probs, q)
