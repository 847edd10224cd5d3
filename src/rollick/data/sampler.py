"""From a replay to what a learner trains on. Priorities, HER, n steps and memory combine here."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, State
from rollick.data import hindsight
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.data.replay import Replay
from rollick.data.rewards import Rewards
from rollick.data.windows import Windows
from rollick.envs.goals import Goals
from rollick.kernels.returns import n_step_returns
from rollick.kernels.statistics import Scaling
from rollick.notices import warn
from rollick.settings.replay import ReplaySettings


class Sample(NamedTuple):
    """A target is `returns + discounts * value(next_inputs)`. Every array has the same rows."""

    inputs: Arrays
    actions: Array
    returns: Array
    discounts: Array
    next_inputs: Arrays
    slots: Array
    windows: Windows | None = None
    """With memory, both inputs are these whole, and the steps are their `rows`."""
    next_rows: Array | None = None
    """With memory, the rows of the windows to bootstrap from."""
    weights: Array | None = None
    """With priorities, the importance-sampling weights."""
    drawn: Array | None = None
    """With priorities, the slots that were drawn: with memory, one for each window."""


class Sampler:
    """The replay holds raw values, so samples are normalised with the statistics of the moment."""

    def __init__(
        self,
        replay: Replay,
        settings: ReplaySettings,
        preprocessor: Preprocessor,
        reward_scaler: RewardScaler | None,
        goals: Goals | None,
        rewards: Rewards,
    ) -> None:
        self.replay = replay
        self._settings = settings
        self._preprocessor = preprocessor
        self._reward_scaler = reward_scaler
        self._goals = goals
        self._rewards = rewards
        self._chunk_length = settings.chunk_length()
        self._has_checked_rewards = False
        self.trims_burn_in = True
        """Windows are no longer than their episodes need, so that two draws' lengths may differ."""

    def draw(self, rows: int, random: np.random.Generator, progress: float = 0.0) -> Sample:
        """So many steps or, with memory, as many chunks as hold at most so many."""
        settings, priorities = self._settings, self.replay.priorities
        uniforms = random.random(rows // self._chunk_length)
        if priorities is None or not settings.prioritized_replay:
            return self(self.replay.draw(uniforms), random, progress)
        slots, weights = priorities.draw(uniforms, settings.prioritized_replay_beta.at(progress))
        sample = self(slots, random, progress)
        if (windows := sample.windows) is not None:
            weights = weights[windows.rows % windows.width]
        return sample._replace(weights=weights, drawn=slots)

    def for_kernels(self) -> Scaling | None:
        """None unless a sample is no more than n steps from uniform slots, with scaled vectors."""
        settings = self._settings
        if settings.prioritized_replay or settings.memory or settings.curiosity or self._goals:
            return None
        return self._preprocessor.for_kernels(self._reward_scaler)

    def reprioritize(self, sample: Sample, td_errors: Array) -> None:
        """Set the priorities of what was drawn, from an error for each row."""
        assert self.replay.priorities is not None and sample.drawn is not None
        errors = td_errors if sample.windows is None else sample.windows.summarize(td_errors)
        alpha = self._settings.prioritized_replay_alpha
        self.replay.priorities.update(sample.drawn, errors, alpha)

    def state(self) -> State:
        goals = self._goals
        return {"goals": goals.state()} if goals and goals.reads_infos else {}

    def load_state(self, state: State) -> None:
        if self._goals and self._goals.reads_infos:
            self._goals.load_state(state["goals"])

    def __call__(self, slots: Array, random: np.random.Generator, progress: float = 0.0) -> Sample:
        """The steps at `slots` or, with memory, the chunks of steps that begin there."""
        replay, settings, goals = self.replay, self._settings, self._goals
        windows = None
        if settings.memory is not None:
            lengths = settings.memory.burn_in_steps(), self._chunk_length, settings.n_steps
            windows = Windows.around(slots, replay, *lengths, trims=self.trims_burn_in)
            slots = windows.slots[windows.rows]

        paths, taken = replay.paths(slots, settings.n_steps)
        rewards, terminated = replay.rewards[paths], replay.terminated[paths]
        if goals is not None:
            (rows, desired), shown = self._choose_goals(slots, windows, goals, random)
            rewards[rows], terminated[rows] = hindsight.relabel(
                replay, paths[rows], desired, goals, terminated[rows]
            )
        if self._reward_scaler is not None:
            rewards = self._reward_scaler.scale(rewards)
        rewards = self._rewards.of_samples(rewards, replay, paths, progress)
        returns, discounts, taken = n_step_returns(rewards, terminated, taken, settings.gamma)

        def inputs_at(places: Array) -> Arrays:
            frames = replay.frames(places)
            if goals is not None:
                hindsight.show_goals(frames, *shown, goals)
            if self._preprocessor.pads_with_zeros:
                self._preprocessor.blank(frames, replay.ages[places])
            return self._preprocessor.inputs(frames)

        step = replay.actions.take(slots, 0), returns, discounts
        if windows is None:
            return Sample(inputs_at(slots), *step, inputs_at(replay.shift(slots, taken)), slots)
        inputs = inputs_at(windows.slots)
        return Sample(inputs, *step, inputs, slots, windows, windows.rows + taken * windows.width)

    def _choose_goals(
        self, slots: Array, windows: Windows | None, goals: Goals, random: np.random.Generator
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The steps that get another goal, with those goals; and the same for the inputs."""
        replay, options = self.replay, self._settings.her
        assert options is not None
        self._check_rewards(slots, goals)
        if windows is None:
            chosen = hindsight.choose_goals(replay, slots, goals, options, random)
            return chosen, chosen
        # A memory must see one goal throughout an episode, so its earliest step chooses for all.
        episodes = windows.episodes()
        names, earliest = np.unique(episodes[windows.rows], return_index=True)
        changed, desired = hindsight.choose_goals(replay, slots[earliest], goals, options, random)
        choices = np.full(episodes.max() + 1, -1)
        choices[names[changed]] = range(len(changed))
        steps, inputs = choices[episodes[windows.rows]], choices[episodes]
        return (
            (np.flatnonzero(steps >= 0), desired[steps[steps >= 0]]),
            (np.flatnonzero(inputs >= 0), desired[inputs[inputs >= 0]]),
        )

    def _check_rewards(self, slots: Array, goals: Goals) -> None:
        replay = self.replay
        if self._has_checked_rewards:
            return
        if not len(slots := slots[hindsight.can_relabel(replay, slots)]):
            return
        if not hindsight.rewards_agree(replay, slots, goals):
            advice = "if it reads info, set her.copy_info_dict"
            if replay.infos is not None:
                advice = "for state that it reads from outside its three arguments"
            warn(
                "compute_reward does not give the rewards that step gave, so relabelled samples "
                f"have another reward than the rest. Check for reward wrappers, and {advice}."
            )
        self._has_checked_rewards = True
