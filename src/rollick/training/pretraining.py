"""The part of a run that learns from logged data, with nothing collected."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rollick.agents.base import Agent
from rollick.arrays import State
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.recorder import Recorder
from rollick.envs.vector.group import EnvGroup
from rollick.inference.policy import Policy
from rollick.notices import notify, warn
from rollick.randomness import derive_seed
from rollick.training.episodes import InfoReader
from rollick.training.evaluation import Evaluation, run_episodes

_STEPS_AT_ONCE = 25
"""Between chances to stop. Each stretch is drawn at once, so a resumed run must have the same."""


class Pretraining:
    def __init__(self, policy: Policy, agent: Agent) -> None:
        assert policy.settings.pretrain is not None
        self._policy, self._agent, self._options = policy, agent, policy.settings.pretrain
        self.total = self._options.n_iterations * self._options.n_steps
        self.steps = self.rounds = 0
        self.is_finished = False
        self._sums: dict[str, float] = {}

    def add_dataset(self, data: Dataset, reward_scaler: RewardScaler | None) -> None:
        """Fit the normalisers to the data, and hand it to the agent."""
        data = self._as_learned(data)
        self._policy.preprocessor.observe(data.observations)
        if reward_scaler is not None:
            reward_scaler.observe(data.rewards, data.starts())
        self._agent.context.rewards.add_dataset(data)
        notify(
            "Pretraining on %s transitions in %s episodes.",
            f"{data.size:,}",
            f"{data.ended.sum():,}",
        )
        if (kept := self._agent.add_dataset(data)) < data.size:
            enough = int(1.1 * (data.size + data.ended.sum()))
            warn(
                f"the replay holds only the last {kept:,} of the dataset's {data.size:,} "
                f"transitions. For all, raise buffer_size to about {enough:,}."
            )

    def is_round_due(self) -> bool:
        """Whether a round's steps are done, and its evaluation is not."""
        return self.steps >= (self.rounds + 1) * self._options.n_steps

    def learn(self) -> None:
        """Take the next stretch of gradient steps."""
        options = self._options
        end = min(self.steps + _STEPS_AT_ONCE, (self.rounds + 1) * options.n_steps)
        for imitates, steps in itertools.groupby(range(self.steps, end), options.imitates):
            count = len(list(steps))
            for name, value in self._agent.pretrain(count, imitates).items():
                self._sums[name] = self._sums.get(name, 0.0) + count * value
        self.steps = end

    def finish_round(
        self, envs: EnvGroup | None, check: Callable[[], None], info: InfoReader
    ) -> tuple[dict[str, Any], Evaluation | None]:
        """The round's mean losses, and its evaluation on `envs`."""
        options, evaluation = self._options, None
        if envs is not None and options.n_eval_episodes:
            seed = derive_seed(self._policy.settings.seed, "pretraining", self.rounds)
            recorder = Recorder(envs.action_layout) if options.add_to_buffer else None
            evaluation = run_episodes(
                self._policy,
                envs,
                options.n_eval_episodes,
                seed,
                deterministic=options.deterministic,
                check=check,
                recorder=recorder,
                info=info,
            )
            if recorder is not None:
                self._agent.add_dataset(self._as_learned(recorder.take(envs.size)))
        self.rounds += 1
        sums, self._sums = self._sums, {}
        return {name: total / options.n_steps for name, total in sums.items()}, evaluation

    def state(self) -> State:
        return {"counts": [self.steps, self.rounds, self.is_finished], "sums": self._sums}

    def load_state(self, state: State) -> None:
        (self.steps, self.rounds, self.is_finished), self._sums = state["counts"], state["sums"]

    def _as_learned(self, data: Dataset) -> Dataset:
        atari = self._policy.settings.atari
        return data._replace(rewards=np.sign(data.rewards)) if atari and atari.clip_reward else data
