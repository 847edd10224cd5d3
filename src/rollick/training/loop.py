"""The one loop: collect, store, update, then log, evaluate and save."""

import functools
import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rollick.agents.actor import Diverged
from rollick.agents.base import NO_LIMIT, Agent, SpanLimits
from rollick.arrays import State
from rollick.envs.vector.group import EnvGroup
from rollick.errors import TrainingError
from rollick.inference.policy import Policy
from rollick.loggers.console import SECONDS_BETWEEN_REFRESHES, ConsoleLogger
from rollick.loggers.csv import CSVLogger
from rollick.loggers.resources import Stopwatch, resource_metrics
from rollick.notices import notify, warn
from rollick.randomness import derive_seed, global_state, restore_globals
from rollick.recording.defaults import with_torch_defaults
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.settings.budget import Pace, as_steps
from rollick.training.callback_states import CallbackStates
from rollick.training.callbacks import Callback, Hooks, Training
from rollick.training.collector import Collector, EnvError, PolicyFn
from rollick.training.curriculum import Curriculum
from rollick.training.episodes import Episode, InfoReader
from rollick.training.evaluation import summary
from rollick.training.evaluator import Evaluator
from rollick.training.history import History, next_multiple
from rollick.training.interference import Interference
from rollick.training.pretraining import Pretraining
from rollick.training.restoring import methods_called_by, restore_envs
from rollick.training.saving import Saver
from rollick.training.signals import Abort, ShutdownTimeout, Signals
from rollick.training.time_budget import TimeBudget
from rollick.training.warm_up import warm_up

RESUMABLE_BEST = "resumable"
NOT_RESTORED = "the environments were not restored"
_LONGEST_SPAN = 65_536
"""In steps. Signals wait for a span's end."""


class _EvaluationInterrupted(Exception):  # noqa: N818
    """The run has to end during an evaluation."""


class Loop:
    def __init__(
        self,
        policy: Policy,
        agent: Agent,
        collector: Collector,
        eval_envs: EnvGroup | None,
        callbacks: list[Callback],
        threads: int,
        signals: Signals,
        began_at: float,
    ) -> None:
        """`began_at` is when its parts began to be built, on Rollick's `clock`."""
        self.settings = policy.settings
        self.policy = policy
        self.agent = agent
        self.collector = collector
        self.eval_envs = eval_envs
        self.callbacks = callbacks
        self.threads = threads
        self.signals = signals
        self.saver = Saver(policy, self._sections, signals)
        self.training = Training(policy, self.settings.n_timesteps)
        is_shared = eval_envs is collector.envs
        self.training.curriculum = Curriculum(collector, serves_evaluation=is_shared)
        self.history = History(self.training, began_at)
        self.pretraining = Pretraining(policy, agent) if self.settings.pretrain else None
        self._info = InfoReader(self.settings.info_keywords)
        self.evaluator = Evaluator(self.training, eval_envs, self._info)
        self.saved_at = self._numbered_at = 0
        self._is_update_due = self._keeps_earlier_checkpoint = False
        self._hooks = Hooks(callbacks, self.training)
        self._callback_states = CallbackStates(callbacks, self._hooks)
        has_copies = eval_envs is not None and not is_shared
        self._interference = Interference(
            self.history.recent, is_possible=has_copies and bool(collector.envs.identities)
        )
        self._acting, self._updating = Stopwatch(agent.explore), Stopwatch(self._learn)
        parts = self.training, self.history, self.evaluator, self.saver, self._updating
        self.budget = TimeBudget(*parts) if self.settings.time_budget else None

    @property
    def is_finished(self) -> bool:
        has_pretrained = self.pretraining is None or self.pretraining.is_finished
        is_spent = self.training.is_spent and not self._is_update_due
        return has_pretrained and (is_spent or self.evaluator.is_solved)

    def run(self, folder: RunFolder, logs: CSVLogger, display: ConsoleLogger) -> None:
        """Train until the budget is spent, a stop is asked for or something fails, and save."""
        self.training.folder = folder
        self.history.begin(logs, display)
        self.saver.schedule()
        try:
            self._callback_states.start(self.training)
            self._train()
            self._save_at_end()
            self.history.show(final=True)
        except Diverged as error:
            raise TrainingError(
                f"training diverged at step {self.training.timesteps}: {error} is not finite. "
                "Lower learning_rate, or set normalize if rewards or observations are large."
            ) from error
        except Abort:
            raise
        except ShutdownTimeout as overdue:
            if not overdue.was_compiling:
                warn("a step or an update had not ended in time, and was cut short.")
            if not self._keeps_earlier_checkpoint:
                self.save("last")
        except BaseException as error:
            if self.signals.number is not None and isinstance(error, EnvError | KeyboardInterrupt):
                # The signal has reached the environment's own processes too.
                self.save("last")
                return
            # A checkpoint that was ahead of its logs would leave a gap in them.
            if not self.history.has_lost_rows:
                with suppress(Exception):
                    self.save("last")
            raise
        finally:
            self._hooks.emit("on_end")
        if self._hooks.error is not None:
            raise self._hooks.error
        self.history.add_leftovers()

    def _train(self) -> None:
        training = self.training
        if self.pretraining is not None and not self.pretraining.is_finished:
            self._pretrain(self.pretraining)
        if self.evaluator.is_solved:
            return
        warm_up(self.agent.context.rewards, self.collector, training, self._may_warm_up)
        if self.pretraining is None or self.pretraining.is_finished:
            self._steps()
        if training.is_spent and training.timesteps > self.evaluator.evaluated_at:
            self._evaluate()

    def _pretrain(self, pretraining: Pretraining) -> None:
        self.history.display.begin(pretraining.steps, pretraining.total, "pretraining steps")
        latest: dict[str, Any] = {}
        while pretraining.steps < pretraining.total or pretraining.is_round_due():
            if self.training.is_stopping:
                return
            if not pretraining.is_round_due():
                self.saver.undoable(with_torch_defaults(pretraining.learn))
                if self.budget is not None:
                    pretraining.keep_within(self.budget.for_pretraining(), self.budget.seconds)
            else:
                self._free_evaluation_envs()
                try:
                    losses, evaluation = pretraining.finish_round(
                        self.eval_envs, self._raise_if_stopping, self._info
                    )
                except _EvaluationInterrupted:
                    return
                latest = summary(evaluation) if evaluation else {}
                row = {"gradient_steps": pretraining.steps, **latest, **losses}
                self.history.add_round(row, evaluation)
                if evaluation:
                    notify("Pretraining, after %s steps: %s", f"{pretraining.steps:,}", evaluation)
                    self._hooks.emit("on_evaluation", evaluation)
            self.history.display.show(pretraining.steps, latest)
            if time.monotonic() >= self.saver.next_autosave:
                self.save("last")
        self.save("pretrained")
        pretraining.is_finished = self._evaluate()
        self.agent.forget_data()

    def _steps(self) -> None:
        training, agent, collector = self.training, self.agent, self.collector
        step_hooks = [hook for _, hook in self._hooks.listeners("on_step")]
        agent.progress = training.progress
        self.history.begin_steps()
        explore = self._acting if self.settings.log_resources else agent.explore
        if self._is_update_due:  # It was cut short before the run was saved.
            self._update()
            self._hooks.after_step(step_hooks)
        next_due, next_refresh = self._evaluate_and_save(), 0.0
        needs_each_step = self.settings.n_episodes or self.settings.log_resources
        takes_spans = collector.takes_spans and not needs_each_step
        awaited = {*filter(self._hooks.need_each, ["on_step", "on_episode", "on_update"])}
        takes_spans &= "on_step" not in awaited
        while not (training.is_spent or training.is_stopping):
            if not (takes_spans and self._span(next_due, awaited)):
                self._step(explore)
            agent.progress = training.progress
            if self._is_update_due:
                self._update()

            if step_hooks:
                self._hooks.after_step(step_hooks)
            if training.timesteps >= next_due or training.wants_evaluation:
                next_due = self._evaluate_and_save()
            if self.budget is not None:
                self.budget.look()
            if (now := time.monotonic()) >= next_refresh:
                next_refresh = now + SECONDS_BETWEEN_REFRESHES
                self.history.flush()
                self.history.show()
            if now >= self.saver.next_autosave:
                self.save("last")

    def _step(self, explore: PolicyFn) -> None:
        try:
            transition, episodes = self.collector.step(explore)
            self.agent.store(transition)
        except BaseException as error:
            self._abandon_step(error)
            raise
        self.training.timesteps = self.collector.timesteps
        self._is_update_due = self.agent.is_ready()
        if self._interference.is_watching:
            self._interference.observe(transition)
        for episode in episodes:
            self.training.info = transition.infos[episode.env_index]
            self._info.read(episode, self.training.info)
            self._end_episode(episode)

    def _span(self, until: float, awaited: Collection[str]) -> bool:
        """Go as far as that step, or an update that is `awaited`, in one kernel if it can."""
        training, collector = self.training, self.collector
        limits = self._span_limits(until, awaited)
        try:
            with self.policy.backend.workspace.lock:
                span = collector.span(functools.partial(self.agent.plan_span, limits=limits))
            if span is None:
                return False
            transition, episodes = span
            training.updates += self.agent.store(transition)
        except BaseException as error:
            self._abandon_step(error)
            raise
        self._is_update_due = self.agent.is_ready()
        for training.timesteps, episode in episodes:
            self._end_episode(episode)
        training.timesteps = collector.timesteps
        return True

    def _span_limits(self, until: float, awaited: Collection[str]) -> SpanLimits:
        start, envs = self.training.timesteps, self.collector.envs.size
        until = min(until, self.training.n_timesteps)
        if self.budget is not None and self.budget.next_step > start:
            until = min(until, self.budget.next_step)
        most = max(math.ceil(min(until - start, _LONGEST_SPAN) / envs), 1)
        quiet_steps, quiet_episodes = self.history.quiet_ahead()
        return SpanLimits(
            most,
            1 if "on_episode" in awaited else NO_LIMIT,
            0 if "on_update" in awaited else quiet_steps,
            quiet_episodes,
            lambda done: self.training.progress_at(start + done * envs),
        )

    def _abandon_step(self, error: BaseException) -> None:
        """Where it has left the environments is unknown."""
        # Compilation comes at a run's start, where the earlier checkpoint is as good, and exact.
        self._keeps_earlier_checkpoint = isinstance(error, ShutdownTimeout) and error.was_compiling
        self._truncate_episodes()

    @with_torch_defaults
    def _learn(self) -> dict[str, float]:
        if metrics := self.agent.update() if self.agent.is_ready() else {}:
            metrics |= self.agent.context.rewards.take_metrics()
            self.collector.carry = self.policy.actor.refresh(self.collector.carry)
        return metrics

    def _update(self) -> None:
        metrics = self.saver.undoable(self._updating)
        self._is_update_due = False
        if metrics:
            self.training.updates += 1
            row = None
            if self.history.are_metrics_due():
                timers = (self._acting, self._updating) if self.settings.log_resources else None
                row = metrics | (resource_metrics(self.policy, *timers) if timers else {})
            # Each kind of row follows its hook, which may record something for it.
            self._hooks.emit("on_update", metrics)
            if row is not None:
                self.history.add_metrics(row)

    def _end_episode(self, episode: Episode) -> None:
        self.training.episodes += 1
        self.training.recorded["episodes"].clear()
        self._hooks.emit("on_episode", episode)
        self.history.add_episode(episode)

    def _evaluate_and_save(self) -> float:
        """Evaluate and save if it is time to, and return the step at which to look again."""
        timesteps, settings = self.training.timesteps, self.settings
        # A lone environment that also trains, such as a robot, finishes its episode first.
        is_busy = self.eval_envs is self.collector.envs and settings.n_envs == 1
        is_busy = is_busy and not self.collector.is_between_episodes()
        is_due = timesteps >= self.evaluator.next_step() or self.training.wants_evaluation
        if is_due and not is_busy:
            self._evaluate()
        if timesteps >= next_multiple(self._numbered_at, settings.save_freq):
            self._numbered_at = timesteps
            self.save(timesteps)
            if self.saver.save_seconds < 1 or time.monotonic() >= self.saver.next_autosave:
                self.save("last")
        return min(self.evaluator.next_step(), next_multiple(self._numbered_at, settings.save_freq))

    def _evaluate(self) -> bool:
        """False if it was cut short. It is then still due, so a resumed run starts with it."""
        self.training.wants_evaluation = False
        if not self.evaluator.is_on:
            return True
        self._free_evaluation_envs()
        try:
            evaluation, is_best = self.evaluator.run(
                self._raise_if_stopping, self._interference.after_evaluation, self._has_time
            )
        except _EvaluationInterrupted:
            return False
        if is_best:
            self.save("best")
        if self.evaluator.is_solved:
            self.training.stop()
        self._hooks.emit("on_evaluation", evaluation)
        self.history.add_evaluation(evaluation)
        if is_best and self.training.keeps_resumable_best:
            self.save(RESUMABLE_BEST)
        return True

    def _has_time(self) -> bool:
        return self.budget is None or self.budget.left > 0

    def _may_warm_up(self) -> bool:
        return self.budget is None or self.budget.has_time_to_warm_up()

    def _save_at_end(self) -> None:
        """Once a time budget is spent, the run's settings are the steps that it came to."""
        if self.budget is None or not self.is_finished:
            self.save("last")
            return
        steps = as_steps(self.settings, self._pace(), self.training.timesteps)
        self.policy.amend_settings(steps)
        self.save("last")
        self.training.folder.amend_settings(self.policy.settings, steps)

    def _pace(self) -> Pace:
        training = self.training
        return Pace(
            legs=training.legs or [(0, 0.0, max(training.n_timesteps, 1))],
            pretrain_steps=self.pretraining.steps if self.pretraining else None,
            warm_up_steps=training.warm_up_steps,
        )

    def _free_evaluation_envs(self) -> None:
        if self.eval_envs is self.collector.envs:
            self._truncate_episodes()

    def _raise_if_stopping(self) -> None:
        if self.signals.number is not None or self._hooks.error is not None:
            raise _EvaluationInterrupted

    def _truncate_episodes(self) -> None:
        self.agent.truncate()
        self.collector.restart(derive_seed(self.settings.seed, "restart", self.training.timesteps))

    def save(self, which: str | int) -> None:
        self.history.flush()
        path = self.saver.write(self.training.folder, which)
        if which == "last":
            self.saved_at = self.training.timesteps
        self._hooks.emit("on_checkpoint", path)

    def _sections(self, which: str | int) -> dict[str, State]:
        """Every checkpoint can act, and start another run; only the last one can also resume."""
        if which in ("last", RESUMABLE_BEST):
            return {"training": self.state()}
        scaler = self.collector.reward_scaler
        scale = {"reward_scaler": scaler and scaler.state()}
        warm_start: State = {"agent": self.agent.warm_start(), "collector": scale}
        sections = {"warm_start": warm_start}
        if which == "best":
            best = self.evaluator.best or {}
            sections["evaluation"] = {"timesteps": self.training.timesteps, **best}
        return sections

    def state(self) -> State:
        return {
            "updates": self.training.updates,
            "episodes": self.training.episodes,
            "numbered_at": self._numbered_at,
            "is_update_due": self._is_update_due,
            "threads": self.threads,
            "time_budget": self.policy.settings.time_budget,
            "pace": self._pace().written(),
            **self.history.state(),
            **self.evaluator.state(),
            "agent": self.agent.state(),
            "rewards": self.agent.context.rewards.state(),
            "pretraining": self.pretraining and self.pretraining.state(),
            "agent_random": self.agent.random.bit_generator.state,
            "collector": self.collector.state(),
            "callbacks": self._callback_states.state(),
            "process_random": global_state(),
        }

    def load_state(self, state: State, allow_env_calls: Collection[str] = ()) -> None:
        training, settings = self.training, self.settings
        fresh = self.state()
        # The environments may be of another kind now, and are checked by replaying them.
        del fresh["collector"]["envs"], fresh["time_budget"], fresh["pace"]
        checkpoint.require_like(state, fresh, "training")
        training.updates, training.episodes = state["updates"], state["episodes"]
        self._numbered_at = state["numbered_at"]
        with_torch_defaults(self.agent.load_state)(state["agent"])
        if self.pretraining is not None:
            self.pretraining.load_state(state["pretraining"])
        self.agent.context.rewards.load_state(state.get("rewards", {}))
        self.agent.random.bit_generator.state = state["agent_random"]
        self.collector.load_state(state["collector"])
        training.timesteps = self.saved_at = self.collector.timesteps
        self.history.load_state(state)
        self.evaluator.load_state(state)
        if self.budget is not None:
            self.budget.load_state(state)
        self._callback_states.load_state(state.get("callbacks", []))
        self._is_update_due = state.get("is_update_due", False)

        if state["threads"] != self.threads and self.policy.backend.has_eager_parts:
            warn(
                f"the run had {state['threads']} threads and now has {self.threads}, which changes "
                f"rounding. To go on bit for bit, set num_threads to {state['threads']}."
            )
        replays = settings.replay_on_resume
        if replays is None:
            replays = not (settings.eval_env == "train" or self.eval_envs is self.collector.envs)
        allowed = {*allow_env_calls, *methods_called_by(self.callbacks)}
        reason = restore_envs(
            self.collector, state["collector"], settings.seed, replays=replays, allowed=allowed
        )
        if reason:
            warn(
                f"{NOT_RESTORED}: {reason}. Their open episodes are closed as truncated, so from "
                "here the run differs from one that never stopped."
            )
            self._truncate_episodes()
        restore_globals(state["process_random"])
