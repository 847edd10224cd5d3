"""Noticing observations, rewards and actions far from the unit scale that networks start at."""

import math
from collections.abc import Iterator

import numpy as np

from rollick.arrays import VECTOR, Array
from rollick.data.preprocessor import Preprocessor
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import HUGE, ActionLayout
from rollick.settings.base import Settings
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.training.callbacks import Callback, Training
from rollick.training.diagnostics.once import warn_once
from rollick.training.diagnostics.tap import Tap

_FEWEST_STEPS, _STEPS_OF_EACH_ENV, _MOST_STEPS = 2000, 200, 20_000
"""Of one sample."""
_WIDENING = 10
"""A sample that ends at step N is followed by one from step 10 N."""

_LARGE_INPUTS, _SATURATING_INPUTS = 100, 20
"""Root mean squares over all entries, since that is what sets the first layer's outputs."""
_LARGE_RETURNS = 2000
_TINY = 0.01
_WIDE_BOUNDS = 10
_FAR_BOUNDS = 2
"""In standard deviations, which 98% of the first actions stay below."""


class _Sample:
    """The sizes of the inputs and rewards in some consecutive steps."""

    def __init__(self, envs: int, width: int) -> None:
        self._envs, self.rows = envs, 0
        self.size = min(max(_FEWEST_STEPS, _STEPS_OF_EACH_ENV * envs), _MOST_STEPS)
        self.squares, self.peaks = np.zeros(width), np.zeros(width)
        self._steps: list[tuple[Array, Array]] = []

    @property
    def is_full(self) -> bool:
        return self.rows >= self.size

    def add(self, transition: Transition) -> None:
        # A span is cut to the rows that single steps would have given.
        wanted = math.ceil((self.size - self.rows) / self._envs) * self._envs
        squares = np.square(transition.inputs[VECTOR][:wanted], dtype=np.float64)
        self.squares += squares.sum(0)
        np.maximum(self.peaks, squares.max(0), out=self.peaks)
        self._steps.append((transition.scaled_rewards[:wanted], transition.ended[:wanted]))
        self.rows += len(squares)

    def returns(self, gamma: float) -> Array:
        """Discounted sums of the rewards so far [time, envs], as reward normalising has them."""
        rewards, ended = (
            np.concatenate(each).reshape(-1, self._envs) for each in zip(*self._steps, strict=True)
        )
        for time in range(1, len(rewards)):
            rewards[time] += gamma * rewards[time - 1] * ~ended[time - 1]
        return rewards


class ScaleCheck(Callback):
    allows_spans = True

    def __init__(self, tap: Tap, envs: int) -> None:
        self._tap, self._envs = tap, envs
        self._next_sample = math.inf

    def on_start(self, training: Training) -> None:
        self._training, policy = training, training.policy
        self._is_untrained = not (policy.settings.trained_agent or policy.settings.pretrain)
        if self._is_untrained and not training.timesteps:
            for message in _action_warnings(policy.settings, policy.action_layout):
                warn_once(training, "actions", message)
        self._begin_sample()

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        if training.timesteps >= self._next_sample:
            self._begin_sample()

    def _begin_sample(self) -> None:
        width = self._training.policy.preprocessor.vector_size
        self._sample = _Sample(self._envs, width)
        self._next_sample = _WIDENING * (self._training.timesteps + self._sample.size)
        # A policy that has learned to hold still rightly sees small errors and pays small costs.
        self._minds_small = self._is_untrained and self._training.timesteps < _FEWEST_STEPS
        self._tap.readers.append(self._read)

    def _read(self, transition: Transition) -> bool:
        sample, training = self._sample, self._training
        sample.add(transition)
        if not sample.is_full:
            return True
        settings, preprocessor = training.policy.settings, training.policy.preprocessor
        for message in _observation_warnings(settings, preprocessor, sample, self._minds_small):
            warn_once(training, "observations", message)
        for message in _reward_warnings(settings, sample, self._minds_small):
            warn_once(training, "rewards", message)
        return False


def _observation_warnings(
    settings: Settings, preprocessor: Preprocessor, sample: _Sample, minds_small: bool
) -> Iterator[str]:
    inputs, columns = _raw_inputs(preprocessor)
    # An encoder of the user's own may scale what it reads.
    if not len(inputs) or settings.features_extractor_class is not None:
        return
    squares, peak = sample.squares[inputs] / sample.rows, math.sqrt(sample.peaks[inputs].max())
    saturates = settings.activation_fn in ("tanh", "sigmoid")
    name = _entry_name(preprocessor, int(columns[squares.argmax()]))
    if math.sqrt(squares.mean()) > (_SATURATING_INPUTS if saturates else _LARGE_INPUTS):
        finding = f"{name} has a root mean square of {math.sqrt(squares.max()):,.0f}"
    elif minds_small and 0 < peak < _TINY:
        finding = f"the largest so far is {peak:.2g}"
    else:
        return
    remedy = "with normalize=True"
    if settings.normalize.norm_obs:
        remedy = f"with the key of {name} in normalize.norm_obs_keys"
    yield (
        f"observations are far from unit scale: {finding}, and networks learn best from numbers "
        f"near 1. If the run does not learn, start one {remedy}."
    )


def _raw_inputs(preprocessor: Preprocessor) -> tuple[Array, Array]:
    """The inputs that are not one-hot, standardised or masked, and their columns of `VECTOR`."""
    if (plan := preprocessor.plan()) is None:
        inputs = columns = np.arange(preprocessor.vector_size)
    else:
        inputs = np.flatnonzero((plan.categories < 0) & ~plan.is_clipped & plan.is_shown)
        columns = plan.columns[inputs]
    return inputs, columns % max(len(preprocessor.widths), 1)


def _entry_name(preprocessor: Preprocessor, column: int) -> str:
    leaf = next(each for each in preprocessor.layout.leaves if column < each.columns.stop)
    index = list(map(int, np.unravel_index(column - leaf.columns.start, leaf.shape)))
    return leaf.name + (str(index) if index else "")


def _reward_warnings(settings: Settings, sample: _Sample, minds_small: bool) -> Iterator[str]:
    if settings.normalize.norm_reward:
        return
    returns = sample.returns(settings.gamma)
    size, peak = math.sqrt(np.square(returns).mean()), np.abs(returns).max()
    if size > _LARGE_RETURNS:
        finding = f"discounted returns have a root mean square of {size:,.0f}"
    elif minds_small and 0 < peak < _TINY:
        finding = f"the largest discounted return so far is {peak:.2g}"
    else:
        return
    yield (
        f"rewards are far from unit scale: {finding}, and a critic starts with values near 1. "
        "If the run does not learn, start one with normalize=True."
    )


def _action_warnings(settings: Settings, actions: ActionLayout) -> Iterator[str]:
    if not isinstance(settings, PolicyGradientSettings):
        return
    if settings.rescale_actions or settings.squash_output:
        return
    # gSDE's standard deviation depends on the features too, so it is not known yet.
    std = 1.0 if settings.use_sde else math.exp(settings.log_std_init)
    for low, high in zip(*actions.bounds, strict=True):
        if not -HUGE < low < high < HUGE:
            continue
        if max(low, -high) > _FAR_BOUNDS * max(std, 1):
            outcome = "nearly all its actions are clipped to one bound"
        elif max(-low, high) > _WIDE_BOUNDS * max(std, 1):
            outcome = "it tries only a small part of that range"
        elif (high - low) / 2 < min(std, 1) / _WIDE_BOUNDS:
            outcome = "nearly all its actions are clipped"
        else:
            continue
        noise = "" if settings.use_sde else f" with a standard deviation of {std:.3g}"
        yield (
            f"actions are far from unit scale: one runs from {low:g} to {high:g}, but the policy "
            f"starts at a mean of 0{noise}, so {outcome}. Start a run with rescale_actions=True."
        )
        return
