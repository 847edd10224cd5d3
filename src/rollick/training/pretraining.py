"""The part of a run that learns from logged data, with nothing collected."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from rollick.agents.actor import Diverged
from rollick.agents.base import Agent
from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.fitted_q import FittedQ
from rollick.arrays import State
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.recorder import Recorder
from rollick.envs.vector.group import EnvGroup
from rollick.inference.policy import Policy, building_networks
from rollick.notices import notify, warn
from rollick.randomness import derive_seed, own_globals
from rollick.recording.defaults import with_torch_defaults
from rollick.settings.budget import duration
from rollick.training.episodes import InfoReader
from rollick.training.evaluation import Evaluation, run_episodes
from rollick.training.held_out import HeldOut, split

_STEPS_AT_ONCE = 25
"""Between chances to stop. Each stretch is drawn at once, so a resumed run must have the same."""
_MOST_FOR_THE_ESTIMATE = 0.4
"""Of a time budget."""


class Pretraining:
    def __init__(self, policy: Policy, agent: Agent) -> None:
        assert policy.settings.pretrain is not None
        self._policy, self._agent, self._options = policy, agent, policy.settings.pretrain
        self.total = self._options.n_iterations * self._options.n_steps
        if (pace := policy.settings.pace) and pace.pretrain_steps is not None:
            self.total = min(self.total, pace.pretrain_steps)
        self.steps = self.rounds = 0
        self._estimates = bool(self._options.fqe_steps)
        self._estimate_seconds: float | None = None
        """What fitted Q evaluation will take, once a time budget has asked."""
        self.is_finished = False
        self._sums: dict[str, float] = {}
        self._held_out: HeldOut | None = None

    @property
    def _last_round(self) -> int:
        """With nothing to learn, one round of no steps judges the policy as it is."""
        return -(-self.total // self._options.n_steps) or int(self._options.measures)

    def add_dataset(self, data: Dataset, reward_scaler: RewardScaler | None) -> Dataset:
        """Fit the normalisers to the data and hand it to the agent. Returns its training part."""
        data, options, held = self._as_learned(data), self._options, None
        if options.holdout:
            data, held = split(data, options.holdout, self._random("holdout"))
            self._held_out = HeldOut.of(self._replay_learner(), held)
        only_judges = self._policy.settings.trained_agent and options.measures and not self.total
        if not only_judges:
            self._policy.preprocessor.observe(data.observations)
            if reward_scaler is not None:
                reward_scaler.observe(data.rewards, data.starts())
        self._agent.context.rewards.add_dataset(data)
        episodes = int(data.ended.sum())
        notify(
            "Pretraining on %s transitions in %s.%s",
            f"{data.size:,}",
            f"{episodes:,} episode{'s' * (episodes != 1)}",
            "" if held is None else f" Another {held.size:,} transitions are held out.",
        )
        if options.data_share:
            self._replay_learner().keep_dataset(data)
        elif (kept := self._agent.add_dataset(data)) < data.size:
            enough = int(1.1 * (data.size + data.ended.sum()))
            warn(
                f"the replay holds only the last {kept:,} of the dataset's {data.size:,} "
                f"transitions. For all, raise buffer_size to about {enough:,}, or set "
                "pretrain.data_share."
            )
        return data

    def is_round_due(self) -> bool:
        """Whether a round's steps are done, and its evaluation is not."""
        return self.rounds < self._last_round and self.steps >= self._round_end()

    def keep_within(self, seconds: float, budget: float) -> None:
        """End now, if fitted Q evaluation needs all the `seconds` that are left of `budget`."""
        if self._estimate_seconds is None:
            self._estimate_seconds = self._time_the_estimate() if self._estimates else 0
            if self._estimate_seconds > _MOST_FOR_THE_ESTIMATE * budget:
                warn(
                    f"fitted Q evaluation would take {duration(self._estimate_seconds)} of the "
                    "time_budget, so it is left out. Give more time, or lower pretrain.fqe_steps."
                )
                self._estimate_seconds, self._estimates = 0, False
        if seconds <= self._estimate_seconds:
            self.total = self.steps

    def learn(self) -> None:
        """Take the next stretch of gradient steps."""
        options, end = self._options, min(self.steps + _STEPS_AT_ONCE, self._round_end())
        for imitates, steps in itertools.groupby(range(self.steps, end), options.imitates):
            count = len(list(steps))
            for name, value in self._agent.pretrain(count, imitates).items():
                self._sums[name] = self._sums.get(name, 0.0) + count * value
        self._agent.context.rewards.take_metrics()  # They are not of the first online update.
        self.steps = end

    def finish_round(
        self, envs: EnvGroup | None, check: Callable[[], None], info: InfoReader
    ) -> tuple[dict[str, Any], Evaluation | None]:
        """The round's mean losses and any measures from the data, and its evaluation on `envs`."""
        options, evaluation, measures = self._options, None, self._measure(check)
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
        steps, sums, self._sums = self.steps - self.rounds * options.n_steps, self._sums, {}
        losses = {name: total / steps for name, total in sums.items()}
        self.rounds += 1
        if self.rounds == self._last_round:
            self._held_out = None
        return losses | measures, evaluation

    def state(self) -> State:
        return {
            "counts": [self.steps, self.rounds, self.is_finished],
            "total": self.total,
            "sums": self._sums,
            "held_out": self._held_out and self._held_out.state(),
        }

    def load_state(self, state: State) -> None:
        (self.steps, self.rounds, self.is_finished), self._sums = state["counts"], state["sums"]
        self.total = state.get("total", self.total)
        if held_out := state.get("held_out"):
            self._held_out = HeldOut.from_state(self._replay_learner(), held_out)

    def _round_end(self) -> int:
        return min((self.rounds + 1) * self._options.n_steps, self.total)

    @with_torch_defaults
    def _time_the_estimate(self) -> float:
        with own_globals(derive_seed(self._policy.settings.seed, "measuring")), suppress(Diverged):
            return self._fitted_q().seconds_needed()
        return 0.0

    @with_torch_defaults
    def _measure(self, check: Callable[[], None]) -> dict[str, float]:
        """It changes nothing, so that a run that is stopped here can begin it again."""
        with own_globals(derive_seed(self._policy.settings.seed, "measuring")):
            measures = self._held_out.errors() if self._held_out else {}
            if self._estimates and self.rounds + 1 == self._last_round:
                measures |= self._estimate(check)
        return measures

    def _fitted_q(self) -> FittedQ:
        with building_networks(self._policy.settings, self._policy.backend, "fitted Q"):
            return FittedQ(self._replay_learner(), self._random("fitted Q"))

    def _estimate(self, check: Callable[[], None]) -> dict[str, float]:
        fitted = self._fitted_q()
        try:
            returns = fitted.estimate(check)
        except Diverged:
            warn("fitted Q evaluation diverged, so there is no estimate of the return.")
            return {}
        notify(
            "Fitted Q evaluation estimates a discounted return of %.4g, against the data's own "
            "%.4g. It is no test: it can be far out where the policy leaves the data.",
            *returns.values(),
        )
        if not fitted.is_possible(returns["estimated_return"]):
            warn(
                "fitted Q's estimate is beyond what the data's rewards can add up to, so disregard "
                "it. The policy probably goes where the data does not."
            )
        return returns

    def _replay_learner(self) -> OffPolicy:
        assert isinstance(self._agent, OffPolicy)  # The settings have seen to that.
        return self._agent

    def _random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._policy.settings.seed, purpose))

    def _as_learned(self, data: Dataset) -> Dataset:
        atari = self._policy.settings.atari
        return data._replace(rewards=np.sign(data.rewards)) if atari and atari.clip_reward else data
