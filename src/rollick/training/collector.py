"""Stepping environments. This is the only place that knows how episodes end."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rollick.agents.actor import Diverged
from rollick.arrays import MASK, PREVIOUS, VECTOR, Array, Arrays, Carry, State, replace_rows
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.data.transition import Transition
from rollick.envs.compiled.group import CompiledEnvs
from rollick.envs.spaces.values import to_flag, to_success
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome, checked_rewards
from rollick.envs.wrappers.atari import LIFE_LOST
from rollick.errors import TrainingError
from rollick.kernels import rollout
from rollick.notices import warn
from rollick.settings.families import Atari
from rollick.training.episodes import Episode

PolicyFn = Callable[[Arrays, Carry, Array], tuple[Array, Carry]]
"""(inputs, carry, first) -> (actions, carry)"""
PlanFn = Callable[[Arrays, Carry, Array], tuple[rollout.Plan, Carry] | None]
"""The same for a span. See `Agent.plan_span`."""


class EnvError(TrainingError):
    """An environment raised, or returned something unusable."""


class Collector:
    """Turns a policy's choices into checked transitions.

    A finished environment is reset just before its next step. So it rests, and is not moving on its
    own, while an update or an evaluation runs.
    """

    def __init__(
        self,
        envs: EnvGroup,
        preprocessor: Preprocessor,
        seed: int,
        *,
        learns: bool = False,
        reward_scaler: RewardScaler | None = None,
        atari: Atari | None = None,
        role: str = "env",
    ) -> None:
        """Only a collector that `learns` changes the preprocessor's statistics.

        `atari` shapes the transitions only. Episodes stay whole games, with their own scores.
        """
        self.envs = envs
        self._atari = atari
        self._role = role
        self.timesteps = 0
        """Steps of experience so far, summed over the environments."""
        self._preprocessor = preprocessor
        self._learns = learns
        self.reward_scaler = reward_scaler
        self._all_false, self._all_true = np.zeros(envs.size, bool), np.ones(envs.size, bool)
        self.observer: Callable[[Transition], None] = lambda transition: None
        self.has_stale_masks = False
        """The environments have been changed since they gave their action masks."""
        self._steps = 0
        self._has_warned_of_success = False
        self._observations: Arrays = {}
        self._frames: Arrays = {}
        self._inputs: Arrays = {}
        is_compiled = learns and isinstance(envs, CompiledEnvs)
        self._scaling = preprocessor.for_kernels(reward_scaler) if is_compiled else None
        self.takes_spans = self._scaling is not None
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Drop the open episodes. The next step begins new ones, from `seed`."""
        self._seed: int | None = seed
        self.carry: Carry = {}
        self._first = self._all_true
        self._finished: list[int] = []
        self._returns = np.zeros(self.envs.size)
        self._starts = [self._steps] * self.envs.size

    @property
    def observations(self) -> Arrays:
        """The latest ones."""
        return self._observations

    def is_between_episodes(self) -> bool:
        return self._seed is not None or len(self._finished) == self.envs.size

    def open_episode(self, index: int) -> Episode:
        """An episode as far as it has come."""
        return Episode(index, float(self._returns[index]), self._steps - self._starts[index], None)

    def prepare(self) -> None:
        """Do any resets that the next step needs."""
        try:
            if self._seed is not None:
                self._observations = self._check_starts(self.envs.start(self._seed))
                self._frames = self._preprocessor.begin(self._observations)
                self._seed = None
            elif self._finished and not self.envs.resets_on_next_step:
                indices, self._finished = self._finished, []
                fresh = self._check_starts(self.envs.reset(indices), indices)
                self._observations = replace_rows(self._observations, indices, fresh)
                if self._preprocessor.frame_stack == 1:
                    self._frames = self._observations
                else:
                    self._frames = replace_rows(
                        self._frames, indices, self._preprocessor.begin(fresh)
                    )
                self._first = self._mask(indices)
            else:
                return
        except EnvFailure as failure:
            raise self._error(failure, f"at the reset after step {self._steps}") from failure
        self._inputs = self._preprocessor.inputs(self._frames)

    def step(self, act: PolicyFn) -> tuple[Transition, Sequence[Episode]]:
        """Step every environment once. Also returns the episodes that this step ended."""
        if self._finished or self._seed is not None:
            self.prepare()
        if self.has_stale_masks:
            self._renew_masks()
        observations, inputs, first = self._observations, self._inputs, self._first
        actions, self.carry = act(inputs, self.carry, first)
        self._steps += 1
        try:
            outcome = self.envs.step(actions)
            rewards = checked_rewards(outcome.rewards)
            terminated, ended = self._done_flags(outcome)
            self._observations = self._check_observations(outcome.observations)
        except EnvFailure as failure:
            raise self._error(failure, f"at step {self._steps}") from failure

        # Whatever is still waiting for its reset got it in this step, which is then not experience.
        valid, resetting = self._all_true, None
        if outcome.lost:
            self._finished, self._returns[outcome.lost] = [*outcome.lost], 0
        if self._finished:
            resetting = self._mask(self._finished)
            valid = ~resetting
            rewards, terminated, ended = rewards * valid, terminated & valid, ended & valid
            for index in self._finished:
                self._starts[index] = self._steps
        if (previous := self._preprocessor.previous) is not None:
            shown = previous(actions, rewards) * valid[:, None]
            self._observations = self._observations | {PREVIOUS: shown}
        self.timesteps += self.envs.size - len(self._finished)
        self._first = self._all_false if resetting is None else resetting
        self._frames = self._preprocessor.push(self._frames, self._observations, resetting)
        self._inputs = self._preprocessor.inputs(self._frames)
        self._returns += rewards
        self._finished = [] if ended is self._all_false else ended.nonzero()[0].tolist()

        if self._atari is not None:
            rewards = np.sign(rewards) if self._atari.clip_reward else rewards
            if self._atari.terminal_on_life_loss:
                terminated = terminated | [info.get(LIFE_LOST, False) for info in outcome.infos]

        scaler = self.reward_scaler
        transition = Transition(
            observations,
            inputs,
            first,
            actions,
            rewards,
            rewards if scaler is None else scaler(rewards, first, valid),
            self._observations,
            self._inputs,
            terminated,
            ended,
            valid,
            outcome.infos,
        )
        self.observer(transition)
        return transition, [
            self._finish_episode(index, outcome.infos[index]) for index in self._finished
        ]

    def span(self, planner: PlanFn) -> tuple[Transition, list[tuple[int, Episode]]] | None:
        """Many steps in one kernel, with the same result as `step`. None if there is no plan.

        Each episode comes with the `timesteps` at its end.
        """
        self.prepare()
        if (planned := planner(self._inputs, self.carry, self._first)) is None:
            return None
        (plan, self.carry), envs = planned, self.envs
        assert isinstance(envs, CompiledEnvs) and self._scaling is not None
        before, status = self._steps, None
        try:
            start = self._observations[VECTOR], self._first, self._returns
            span, steps, status = envs.run(plan, self._scaling, *start)
            self._steps += steps + (status == rollout.BAD_STEP)
            # The kernel only stops. These checks say why.
            if status == rollout.BAD_RESET:
                self._check_observations({VECTOR: span.observations[steps]})
            elif status == rollout.BAD_STEP:
                checked_rewards(span.rewards[steps].tolist())
                self._check_observations({VECTOR: span.next_observations[steps]})
            elif status == rollout.DIVERGED:
                raise Diverged("the policy's output")
        except EnvFailure as failure:
            when = (
                f"{'at' if status == rollout.BAD_STEP else 'at the reset after'} step {self._steps}"
            )
            if status is None:
                when = f"in steps {before + 1} to {before + plan.steps}"
            raise self._error(failure, when) from failure

        if steps < plan.steps:
            span = rollout.Span(*(each[:steps] for each in span))
        flat = rollout.Span(*(each.reshape(-1, *each.shape[2:]) for each in span))
        episodes = []
        for row in flat.ended.nonzero()[0].tolist():
            time, index = divmod(row, envs.size)
            episode = Episode(index, flat.returns.item(row), flat.lengths.item(row), None)
            episodes.append((self.timesteps + (time + 1) * envs.size, episode))
            self._starts[index] = before + time + 1
        self.timesteps += len(flat.ended)
        self._observations = self._frames = {VECTOR: span.next_observations[-1]}
        self._inputs, self._first = {VECTOR: span.next_inputs[-1]}, self._all_false
        self._finished = span.ended[-1].nonzero()[0].tolist()
        self.observer(transition := _as_transition(flat))
        return transition, episodes

    def state(self) -> State:
        return {
            "timesteps": self.timesteps,
            "steps": self._steps,
            "seed": self._seed,
            "observations": self._observations,
            "frames": self._frames,
            "inputs": self._inputs,
            "carry": self.carry,
            "first": self._first,
            "has_stale_masks": self.has_stale_masks,
            "finished": self._finished,
            "returns": self._returns,
            "starts": self._starts,
            "reward_scaler": self.reward_scaler and self.reward_scaler.state(),
            "envs": self._snapshot(),
            "changes": self.envs.changes.state(),
        }

    def load_state(self, state: State) -> None:
        """Restore everything but the environments; `replay` or `restart` must follow."""
        self.timesteps, self._steps, self._seed = state["timesteps"], state["steps"], state["seed"]
        self._observations, self._frames = state["observations"], state["frames"]
        self._inputs, self.carry, self._first = state["inputs"], state["carry"], state["first"]
        self._finished, self._returns = state["finished"], state["returns"]
        self._starts, self.has_stale_masks = state["starts"], state.get("has_stale_masks", False)
        if self.reward_scaler is not None:
            self.reward_scaler.load_state(state["reward_scaler"])

    def replay(self, state: State) -> str | None:
        """Bring the environments to where `state` left them. If that fails, return the reason."""
        if self._seed is not None:
            return None
        try:
            reached = self.envs.restore(state["envs"])
        except EnvFailure as failure:
            return failure.problem
        if reached is None:
            return "their actions were not kept, or were too many to replay"
        observations, returns = reached
        seen = self._observations.keys() - {MASK, PREVIOUS}
        if not all(np.array_equal(observations[key], self._observations[key]) for key in seen):
            return "replaying the same actions led to another observation"
        if returns is not None and np.delete(returns != self._returns, self._finished).any():
            warn(
                "replaying the open episodes led to the same observations, but gave other rewards. "
                "If the environments keep a state of their own, the run may differ from here on."
            )
        return None

    def _renew_masks(self) -> None:
        renewed = self._observations | {MASK: self._observations[MASK].copy()}
        try:
            self.envs.renew_masks(renewed, np.flatnonzero(~self._mask(self._finished)).tolist())
        except EnvFailure as failure:
            raise self._error(failure, f"once it was changed after step {self._steps}") from failure
        self._observations, self.has_stale_masks = renewed, False
        self._inputs = self._inputs | {MASK: renewed[MASK].astype(np.float32)}

    def _snapshot(self) -> State:
        # A worker that has died must not cost the checkpoint too.
        with suppress(EnvFailure):
            return self.envs.snapshot()
        return {}

    def _check_observations(self, observations: Arrays, indices: list[int] | None = None) -> Arrays:
        """Check observations before they can reach any statistics."""
        if invalid := self._preprocessor.find_invalid(observations):
            row, problem = invalid
            raise EnvFailure(indices[row] if indices else row, problem)
        if self._learns:
            self._preprocessor.observe(observations)
        return observations

    def _check_starts(self, observations: Arrays, indices: list[int] | None = None) -> Arrays:
        self._check_observations(observations, indices)
        if (previous := self._preprocessor.previous) is None:
            return observations
        return observations | {PREVIOUS: previous.blank(len(observations[VECTOR]))}

    def _done_flags(self, outcome: Outcome) -> tuple[Array, Array]:
        try:
            if not (any(outcome.terminated) or any(outcome.truncated)):
                return self._all_false, self._all_false
        except (TypeError, ValueError, RuntimeError):
            pass  # `to_flag` says what is wrong.
        try:
            terminated = np.array(list(map(to_flag, outcome.terminated)))
            return terminated, terminated | np.array(list(map(to_flag, outcome.truncated)))
        except ValueError as error:
            raise EnvFailure(None, str(error)) from None

    def _finish_episode(self, index: int, info: Any) -> Episode:
        episode = self.open_episode(index)
        self._returns[index], self._starts[index] = 0.0, self._steps
        return episode._replace(success=self._success(info) if isinstance(info, Mapping) else None)

    def _success(self, info: Mapping[str, Any]) -> bool | None:
        if (flag := info.get("is_success")) is None:
            # Memory Gym's and Meta-World's name. Others may mean anything by it.
            with suppress(ValueError):
                return to_success(info["success"]) if "success" in info else None
            return None
        try:
            return to_success(flag)
        except ValueError as error:
            if not self._has_warned_of_success:
                self._has_warned_of_success = True
                warn(f"info['is_success'] {error}, so it counts as false. Give True or False.")
            return False

    def _mask(self, indices: list[int]) -> Array:
        mask = self._all_false.copy()
        for index in indices:
            mask[index] = True
        return mask

    def _error(self, failure: EnvFailure, when: str) -> EnvError:
        role = self._role
        who = f"an {role}" if failure.index is None else f"{role} {failure.index}"
        return EnvError(f"{who} ({self.envs.name}) failed {when}: {failure.problem}.")


def _as_transition(span: rollout.Span) -> Transition:
    return Transition(
        observations={VECTOR: span.observations},
        inputs={VECTOR: span.inputs},
        first=span.first,
        actions=span.actions,
        rewards=span.rewards,
        scaled_rewards=span.scaled_rewards,
        next_observations={VECTOR: span.next_observations},
        next_inputs={VECTOR: span.next_inputs},
        terminated=span.terminated,
        ended=span.ended,
        valid=np.ones_like(span.ended),
        infos=(),
    )
