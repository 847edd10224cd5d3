"""Noticing a critic that is of no use, and a policy that has stopped short of a good return."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rollick.agents.base import Agent
from rollick.agents.off_policy.base import OffPolicy
from rollick.arrays import Array
from rollick.data.transition import Transition
from rollick.settings.budget import ENDLESS
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.replay import DQN, SAC, TD7
from rollick.training.callbacks import Callback, Training
from rollick.training.diagnostics.once import warn_once
from rollick.training.diagnostics.returns import (
    FEWEST_EPISODES,
    ReferenceReturns,
    has_risen,
    returns_of,
)
from rollick.training.diagnostics.tap import Tap
from rollick.training.episodes import Episode

_PERIODS = 20
"""In a run's budget, unless they would be shorter than `_FEWEST_STEPS`."""
_FEWEST_STEPS = 5000
_FEWEST_LOOKS, _MOST_LOOKS = 10, 20
"""At an update's metrics, in a period."""
_STEPS_IN_A_LOOK = 20
"""For which a replay learner's actions are kept."""
_MOST_EPISODES = 1000

_LOW_EXPLAINED_VARIANCE = 0.05
_CRITIC_STEPS = 50_000
_SAME_RETURN = 0.25
_IMPOSSIBLE_VALUE = 3
"""Times the largest that the rewards allow."""
_LOW_ENTROPY = 0.01
_LOW_STD = 0.02
_LOW_KL = 1e-6
_SAME_ACTION = 0.9
_UNIT_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


@dataclass
class _Period:
    start: int
    metrics: list[dict[str, float]] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)

    def median(self, name: str) -> float:
        """NaN, which passes no threshold, for a metric that the algorithm does not have."""
        values = [each[name] for each in self.metrics if not math.isnan(each.get(name, math.nan))]
        return float(np.median(values)) if values else math.nan


class StallCheck(Callback):
    """Judges the run period by period, from a few of its updates."""

    allows_spans = True

    def __init__(self, tap: Tap, agent: Agent, env_name: str) -> None:
        self._tap, self._agent, self._env_name = tap, agent, env_name
        self._settings, self._actions = agent.settings, agent.actor.actions
        self._next_look = self._steps_wanted = 0
        self._stopped: _Period | None = None
        """The period before this one, if the policy had stopped in it."""

    def on_start(self, training: Training) -> None:
        self._baseline = ReferenceReturns(training, self._env_name)
        self._period, self._critic_was_useful_at = _Period(training.timesteps), training.timesteps

    def on_episode(self, training: Training, episode: Episode) -> None:
        self._baseline.add(episode.env_index, episode.total_reward)
        self._period.episodes.append(episode)
        if len(self._period.episodes) == 2 * _MOST_EPISODES:
            del self._period.episodes[:_MOST_EPISODES]

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        if training.timesteps < self._next_look or training.n_timesteps == ENDLESS:
            return
        self._length = max(_FEWEST_STEPS, training.n_timesteps // _PERIODS)
        self._next_look = training.timesteps + self._length // _MOST_LOOKS
        period = self._period
        period.metrics.append(dict(metrics))
        if isinstance(self._agent, OffPolicy) and not self._steps_wanted:
            self._steps_wanted = _STEPS_IN_A_LOOK
            self._tap.readers.append(self._read)
        if training.timesteps - period.start < self._length or len(period.metrics) < _FEWEST_LOOKS:
            return
        for message in self._value_warnings(metrics):
            warn_once(training, "critic", message)
        if len(period.episodes) >= FEWEST_EPISODES:
            for message in self._critic_warnings(period, training.timesteps):
                warn_once(training, "critic", message)
            for message in self._policy_warnings(period, training):
                warn_once(training, "policy", message)
            self._period = _Period(training.timesteps)

    def _read(self, transition: Transition) -> bool:
        self._period.actions.append(transition.actions)
        self._steps_wanted -= 1
        return self._steps_wanted > 0

    def _critic_warnings(self, period: _Period, now: int) -> Iterator[str]:
        explained, returns = period.median("explained_variance"), returns_of(period.episodes)
        is_useless = (
            getattr(self._settings, "baseline", False) and explained < _LOW_EXPLAINED_VARIANCE
        )
        # Many equal returns mean a sparse reward, which is won by luck for a long time.
        is_sparse = np.unique(returns, return_counts=True)[1].max() > _SAME_RETURN * len(returns)
        if not is_useless or is_sparse or self._baseline.has_learned(period.episodes):
            self._critic_was_useful_at = now
        steps = now - self._critic_was_useful_at
        if steps < max(_CRITIC_STEPS, 2 * self._length) or self._baseline.are_good(period.episodes):
            return
        normalize = self._settings.normalize
        remedies = ["normalize=True"] * (not (normalize.norm_obs and normalize.norm_reward))
        remedies.append("another critic_learning_rate")
        if self._settings.memory is None:
            remedies.append("memory=gru if the observation leaves out what the return depends on")
        yield (
            f"the critic explains nothing: explained_variance has been below "
            f"{_LOW_EXPLAINED_VARIANCE} for {steps:,} steps, and the return is no better than at "
            f"the start. Try {', or '.join(remedies)}."
        )

    def _value_warnings(self, metrics: dict[str, float]) -> Iterator[str]:
        """A replay learner's critic fits its own targets, so only their size gives it away."""
        agent, settings = self._agent, self._settings
        if not isinstance(agent, OffPolicy) or settings.curiosity or settings.gamma == 1:
            return
        value = self._period.median("mean_value" if "mean_value" in metrics else "mean_target")
        if not abs(value) > _IMPOSSIBLE_VALUE / (1 - settings.gamma):
            return
        rewards = np.array([agent.replay.rewards.min(), agent.replay.rewards.max()])
        if (scaler := agent.context.reward_scaler) is not None:
            rewards = scaler.scale(rewards)
        reward = max(float(np.abs(rewards).max()), 1)
        if isinstance(settings, SAC):
            reward += math.exp(settings.first_log_temperature()) * self._actions.components
        if abs(value) > _IMPOSSIBLE_VALUE * (limit := reward / (1 - settings.gamma)):
            remedy = "a lower tau" if "tau" in settings.names() else "a lower gamma"
            if isinstance(settings, DQN | TD7):
                remedy = "a longer target_update_interval"
                remedy += ", double_q=True" * (not getattr(settings, "double_q", True))
            yield (
                f"the critic is diverging: its mean Q-value is {value:.3g}, but these rewards "
                f"allow at most {limit:.3g} in size. Try {remedy} or a lower learning_rate."
            )

    def _policy_warnings(self, period: _Period, training: Training) -> Iterator[str]:
        is_on_policy = isinstance(self._settings, PolicyGradientSettings)
        symptoms = (
            self._gradient_symptoms(period, training)
            if is_on_policy
            else self._action_symptoms(period)
        )
        before, symptom = self._stopped, next(symptoms, None)
        self._stopped = period if symptom else None
        if symptom is None or before is None or self._baseline.are_good(period.episodes):
            return
        if not has_risen(returns_of(before.episodes), returns := returns_of(period.episodes)):
            yield (
                f"the policy has stopped moving: for {training.timesteps - before.start:,} steps "
                f"the return has stayed near {np.mean(returns):.4g}, and {symptom}."
            )

    def _gradient_symptoms(self, period: _Period, training: Training) -> Iterator[str]:
        settings, actions, entropy = self._settings, self._actions, period.median("entropy")
        low, high = actions.bounds
        if actions.is_discrete and entropy < _LOW_ENTROPY:
            yield (
                f"the entropy has collapsed to {abs(entropy):.2g}. Start a run with a lower "
                "learning_rate, or a higher ent_coef"
            )
        if actions.is_continuous:
            log_std = entropy / actions.components - _UNIT_NORMAL_ENTROPY
            is_unit = settings.rescale_actions or settings.squash_output
            half_range = 1 if is_unit else min(1, (high / 2 - low / 2).max())
            if half_range and log_std < math.log(_LOW_STD * half_range):
                yield (
                    f"its standard deviation is only {math.exp(log_std):.2g}. Start a run with a "
                    "higher log_std_init or ent_coef"
                )
        # The first gradient step of an update has a KL of 0, and a schedule may be meant to end it.
        is_measured = settings.n_epochs > 1 or settings.minibatch_size() < (
            settings.n_envs * settings.n_steps
        )
        has_decayed = (
            settings.learning_rate.at(training.progress) < settings.learning_rate.at(0) / 4
        )
        if is_measured and not has_decayed and (kl := period.median("approx_kl")) < _LOW_KL:
            yield f"approx_kl is only {abs(kl):.2g}. Start a run with a higher learning_rate"

    def _action_symptoms(self, period: _Period) -> Iterator[str]:
        """A replay learner's noise hides its entropy, but not that it always acts the same."""
        if not period.actions:
            return
        settings, actions = self._settings, np.concatenate(period.actions)
        if self._actions.is_continuous:
            means = self._actions.to_unit(actions).mean(0)[np.less(*self._actions.bounds)]
            if len(means) and np.abs(means).min() > _SAME_ACTION:
                normalize = ", or normalize=True" * (not settings.normalize.norm_obs)
                yield (
                    "each action stays at one of its bounds, where tanh passes no gradient. Start "
                    f"a run with a lower learning_rate{normalize}"
                )
            return
        share = np.unique(actions, axis=0, return_counts=True)[1].max() / len(actions)
        if share > _SAME_ACTION:
            explores = [x for x in ("exploration_fraction", "ent_coef") if x in settings.names()]
            higher = f"a higher {explores[0]}, or " if explores else ""
            yield (
                f"{share:.0%} of its actions are the same. Start a run with {higher}"
                "another learning_rate"
            )
