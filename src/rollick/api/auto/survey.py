"""A brief look at a task, with random actions. Nothing in it depends on the task's units."""

import statistics
import typing
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from gymnasium import spaces

from rollick import clock
from rollick.algorithms import ALGORITHMS
from rollick.api.assembly import require_reset
from rollick.api.auto import regression
from rollick.arrays import VECTOR
from rollick.data.preprocessor import Preprocessor
from rollick.data.transition import Transition
from rollick.envs.building import SITES, Recipe, build_envs, ready_made_size
from rollick.envs.goals import Goals
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError
from rollick.randomness import derive_seed, own_globals
from rollick.settings.base import Settings
from rollick.settings.fields import Count, NonNegative, Number, Section
from rollick.training.collector import Collector
from rollick.training.episodes import Episode
from rollick.training.evaluation import STEP_LIMIT

ReplayLearner = typing.Literal["dqn", "sac"]

_SHARE, _LONGEST = 0.03, 2.0
"""The survey's share of the time budget, and its limit in seconds once it has enough steps."""
_FEWEST_STEPS, _ENOUGH_STEPS, _MOST_STEPS = 3, 2000, 10_000
_USUAL_LIMIT = 1000
_SAME_RETURNS, _SAME_REWARDS = 0.8, 0.98
"""From these shares on, the reward is sparse."""


class Returns(Section):
    """Of some episodes."""

    mean: Number
    std: NonNegative
    episodes: Count
    highest: Number

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Returns | None":
        if not returns:
            return None
        mean, std = statistics.fmean(returns), statistics.stdev(returns) if len(returns) > 1 else 0
        return cls(mean=mean, std=std, episodes=len(returns), highest=max(returns))

    @property
    def error(self) -> float:
        """The mean's standard error."""
        return self.std / self.episodes**0.5


class Survey(Section):
    name: str
    """Only for the run's folder."""
    step_seconds: NonNegative
    """With its share of the resets."""
    copy_seconds: NonNegative | None
    """None: it cannot be copied."""
    size: Count
    """Of an environment that is already made."""
    is_continuous: bool
    is_discrete: bool
    """Mixed actions are neither."""
    replay_learner: ReplayLearner | None
    observation_bytes: Count
    has_images: bool
    has_grid: bool
    has_only_flags: bool
    """Every entry is a category, or else can only be 0 or 1, and so has no scale."""
    has_masks: bool
    has_goals: bool
    episode_length: NonNegative | None
    longest_episode: Count
    """As far as one can tell: a better policy may last far longer than a random one."""
    returns: Returns | None
    reward_size: NonNegative
    is_sparse: bool
    hides_state: bool

    @property
    def can_be_copied(self) -> bool:
        return self.copy_seconds is not None

    @property
    def episode_seconds(self) -> float:
        return self.longest_episode * self.step_seconds


def look(settings: Settings) -> Survey:
    assert settings.time_budget is not None
    seed = derive_seed(settings.seed, "survey")
    with own_globals(seed):
        envs, is_the_only_one = _build(settings), False
        try:
            copy_seconds, is_the_only_one = _try_a_copy(settings, envs)
            return _survey(settings, envs, copy_seconds, seed, _SHARE * settings.time_budget)
        finally:
            if not is_the_only_one:
                envs.close()


def _build(settings: Settings) -> EnvGroup:
    kind = settings.vec_env if settings.vec_env in SITES else "dummy"
    return build_envs(settings.env, 1, Recipe.of(settings, settings.env_kwargs), kind=kind)


def _try_a_copy(settings: Settings, envs: EnvGroup) -> tuple[float | None, bool]:
    """The seconds that one takes, if any; and whether a function only gives the same object."""
    if ready_made_size(settings.env) or settings.eval_env == "train":
        return None, False
    start = clock.now()
    try:
        copy = _build(settings)
    except InputError:
        return None, False
    if copy.identities & envs.identities:
        return None, True
    with closing(copy):
        return clock.now() - start, False


def _survey(
    settings: Settings, envs: EnvGroup, copy_seconds: float | None, seed: int, seconds: float
) -> Survey:
    actions = envs.action_layout
    require_reset(Collector(envs, Preprocessor(envs.observation_layout, 1, None), seed))
    has_masks = not actions.is_continuous and envs.offers_masks()
    if settings.action_mask if "action_mask" in settings.model_fields_set else has_masks:
        envs.use_masks()
    steps, episodes, step_seconds = _play(settings, envs, seed, seconds)
    layout, returns = envs.observation_layout, [each.total_reward for each in episodes]
    learners = (
        name
        for name in typing.get_args(ReplayLearner)
        if not ALGORITHMS[name].unsupported_reason(actions)
    )
    trace = regression.Trace.of(steps, actions, layout.categories)
    return Survey(
        name=envs.name,
        step_seconds=step_seconds,
        copy_seconds=copy_seconds,
        size=envs.size,
        is_continuous=actions.is_continuous,
        is_discrete=actions.is_discrete,
        replay_learner=next(learners, None),
        observation_bytes=sum(each.nbytes for each in layout.empty(1).values()),
        has_images=bool(layout.image_shapes),
        has_grid=any(leaf.is_grid for leaf in layout.leaves),
        has_only_flags=all(_is_flags(leaf.space) for leaf in layout.leaves if leaf.key == VECTOR),
        has_masks=envs.masks is not None,
        has_goals=_has_goals(envs),
        episode_length=statistics.fmean(each.length for each in episodes) if episodes else None,
        longest_episode=envs.step_limit or _longest([each.length for each in episodes]),
        returns=Returns.of(returns),
        reward_size=trace.reward_size(settings.gamma),
        is_sparse=_is_sparse(returns, trace.rewards.tolist()) or trace.only_costs_effort(),
        hides_state=trace.hides_state(),
    )


def _play(
    settings: Settings, envs: EnvGroup, seed: int, seconds: float
) -> tuple[list[Transition], list[Episode], float]:
    """The first steps without any images, all episodes, and the seconds that a step takes."""
    view = Preprocessor(envs.observation_layout, 1, None, settings.masked_indices)
    collector = Collector(envs, view, seed)
    act = envs.action_layout.random_policy(np.random.default_rng(seed))
    steps: list[Transition] = []
    episodes: list[Episode] = []
    times, has_reset = [clock.now()], []
    while len(times) <= _FEWEST_STEPS or (
        collector.timesteps < _MOST_STEPS
        and times[-1] - times[0]
        < (seconds if len(steps) < _ENOUGH_STEPS else min(seconds, _LONGEST))
    ):
        step, ended = collector.step(act)
        times.append(clock.now())
        has_reset.append(bool(ended))
        episodes += ended
        if len(steps) < _ENOUGH_STEPS:
            before, after = (
                {VECTOR: x[VECTOR]} for x in (step.observations, step.next_observations)
            )
            kept = step._replace(observations=before, next_observations=after)
            steps.append(kept._replace(inputs={}, next_inputs={}, infos=()))
    # Workers are starting meanwhile, and a median leaves out the steps that they have held up.
    durations, resets = np.diff(times)[1:], np.array(has_reset[1:])
    kinds = [each for each in (durations[resets], durations[~resets]) if each.size]
    total = sum(each.size * float(np.median(each)) for each in kinds)
    return steps, episodes, total / durations.size / envs.size


def _longest(lengths: list[int]) -> int:
    if not lengths:
        return STEP_LIMIT
    is_fixed = len(lengths) > 1 and len({*lengths}) == 1
    return lengths[0] if is_fixed else max(*lengths, _USUAL_LIMIT)


def _is_sparse(returns: list[float], rewards: list[float]) -> bool:
    """A reward of 1 for each step is not, where the episodes' lengths differ."""
    values, share = (returns, _SAME_RETURNS) if len(returns) > 1 else (rewards, _SAME_REWARDS)
    return max(Counter(values).values()) >= share * len(values)


def _is_flags(space: spaces.Space[object]) -> bool:
    if not isinstance(space, spaces.Box):
        return True
    return space.dtype.kind != "f" and space.low.min() >= 0 and space.high.max() <= 1


def _has_goals(envs: EnvGroup) -> bool:
    try:
        Goals(envs)
    except InputError:
        return False
    return True
