"""The one loop: collect, store, update, then log, evaluate and save."""

import collections
import math
import time
from pathlib import Path
from typing import Any

from rollick.agents.base import Agent, Diverged
from rollick.arrays import State
from rollick.envs.group import EnvGroup
from rollick.errors import TrainingError
from rollick.notices import notify, warn
from rollick.randomness import derive_seed, global_state, restore_globals
from rollick.training import checkpoint
from rollick.training.callbacks import Callback, Training, asks_to_stop
from rollick.training.collector import Collector, EnvError, Episode
from rollick.training.display import Display
from rollick.training.evaluation import Evaluation, means, rank, run_episodes, summary
from rollick.training.logs import TABLES, Logs
from rollick.training.policy import Policy
from rollick.training.pretraining import Pretraining
from rollick.training.resources import Stopwatch, resource_metrics
from rollick.training.run_folder import RunFolder
from rollick.training.warm_up import warm_up

_RECENT_EPISODES = 100
_SECONDS_BETWEEN_REFRESHES = 0.25
_LONGEST_SPAN = 65_536
"""In steps. Signals wait for a span's end."""


class _CutShort(Exception):  # noqa: N818
    """A signal arrived during an evaluation."""


class Loop:
    def __init__(
        self,
        policy: Policy,
        agent: Agent,
        collector: Collector,
        eval_envs: EnvGroup | None,
        callbacks: list[Callback],
        threads: int,
    ) -> None:
        self.settings = policy.settings
        self.policy = policy
        self.agent = agent
        self.collector = collector
        self.eval_envs = eval_envs
        self.callbacks = callbacks
        self.threads = threads
        self.training = Training(policy, self.settings.n_timesteps)
        self.pretraining = Pretraining(policy, agent) if self.settings.pretrain else None
        self.signal: int | None = None
        self._evaluation: Evaluation | None = None
        self.best: dict[str, Any] | None = None
        """The summary of the evaluation that the best checkpoint had."""
        self.saved_at = 0
        self.board_name: str | None = None
        self.rows = dict.fromkeys(TABLES, 0)
        self._recent: collections.deque[Episode] = collections.deque(maxlen=_RECENT_EPISODES)
        self._evaluated_at = self._numbered_at = self._logged_at = 0
        self._earlier_seconds = self._save_seconds = 0.0
        self._started = time.monotonic()
        self._acting, self._updating = Stopwatch(agent.explore), Stopwatch(agent.update)

    @property
    def seconds(self) -> float:
        """Time spent in the loop, over all of the run's starts."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def is_finished(self) -> bool:
        has_pretrained = self.pretraining is None or self.pretraining.is_finished
        return has_pretrained and self.training.progress >= 1

    def interrupt(self, signal_number: int) -> None:
        self.signal = signal_number
        self.training.stop()

    def run(self, folder: RunFolder, logs: Logs, display: Display) -> None:
        """Train until the budget is spent or a stop is asked for, and save."""
        self._folder, self._logs, self._display = folder, logs, display
        self._started = time.monotonic()
        self._next_autosave = self._started + self.settings.autosave_seconds
        self.training.path = folder.path
        try:
            self._tell("on_start")
            self._train()
            self.save("last")
            self._show(final=True)
        except Diverged as error:
            raise TrainingError(
                f"training diverged at step {self.training.timesteps}: {error} is not finite. "
                "Lower learning_rate, or set normalize if rewards or observations are large."
            ) from error
        finally:
            self._tell("on_end")

    def current_evaluation(self) -> Evaluation | None:
        """The latest evaluation, unless the run has moved on since."""
        return self._evaluation if self._evaluated_at == self.training.timesteps else None

    def _train(self) -> None:
        training = self.training
        try:
            if self.pretraining is not None and not self.pretraining.is_finished:
                self._pretrain(self.pretraining)
            warm_up(self.agent.rewards, self.collector, training)
            if self.pretraining is None or self.pretraining.is_finished:
                self._steps()
            if training.progress >= 1 and training.timesteps > self._evaluated_at:
                self._evaluate()
        except EnvError as error:
            # Nothing of the failed step was stored, so all that was learned is still good.
            if error.envs is self.collector.envs:
                self._truncate_episodes()
            self.save("last")
            raise

    def _pretrain(self, pretraining: Pretraining) -> None:
        self._display.begin(pretraining.steps, pretraining.total, "pretraining steps")
        latest: dict[str, Any] = {}
        while pretraining.steps < pretraining.total or pretraining.is_round_due():
            if self.training.is_stopping:
                return
            if not pretraining.is_round_due():
                pretraining.learn()
            else:
                self._free_evaluation_envs()
                try:
                    losses, evaluation = pretraining.finish_round(
                        self.eval_envs, self._check_signal
                    )
                except _CutShort:
                    return
                latest = summary(evaluation) if evaluation else {}
                self._logs.add(
                    "pretraining", {"gradient_steps": pretraining.steps, **latest, **losses}
                )
                if evaluation:
                    notify("Pretraining, after %s steps: %s", f"{pretraining.steps:,}", evaluation)
                    self._tell("on_evaluation", evaluation)
            self._display.show(pretraining.steps, latest)
            if time.monotonic() >= self._next_autosave:
                self.save("last")
        self.save("pretrained")
        pretraining.is_finished = self._evaluate()
        self.agent.forget_data()

    def _steps(self) -> None:
        training, agent, collector = self.training, self.agent, self.collector
        watchers = [each for each in self.callbacks if type(each).on_step is not Callback.on_step]
        step_hooks = [each.on_step for each in watchers]
        agent.progress = training.progress
        if self.settings.n_episodes:
            self._display.begin(training.episodes, self.settings.n_episodes, "episodes")
        else:
            self._display.begin(training.timesteps, training.n_timesteps)
        explore = self._acting if self.settings.log_resources else agent.explore
        next_duty, next_refresh = self._scheduled_duties(), 0.0
        needs_each_step = self.settings.n_episodes or self.settings.log_resources
        takes_spans = collector.takes_spans and not needs_each_step
        takes_spans &= all(each.allows_spans for each in watchers)
        while agent.progress < 1 and not training.is_stopping:
            if not (takes_spans and self._span(min(next_duty, training.n_timesteps))):
                transition, episodes = collector.step(explore)
                training.timesteps = collector.timesteps
                agent.store(transition)
                for episode in episodes:
                    training.info = transition.infos[episode.env_index]
                    self._log_episode(episode)
            agent.progress = training.progress
            if agent.is_ready():
                self._update()

            for hook in step_hooks:
                if asks_to_stop(hook(training)):
                    training.stop()
            if training.timesteps >= next_duty:
                next_duty = self._scheduled_duties()
            if (now := time.monotonic()) >= next_refresh:
                next_refresh = now + _SECONDS_BETWEEN_REFRESHES
                self._logs.flush()
                self._show()
            if now >= self._next_autosave:
                self.save("last")

    def _span(self, until: float) -> bool:
        """Collect and store as far as an update or that step in one kernel, if the agent can."""
        training, collector = self.training, self.collector
        most = math.ceil(min(until - training.timesteps, _LONGEST_SPAN) / collector.envs.size)
        if (plan := self.agent.plan_span(max(most, 1))) is None:
            return False
        transition, episodes = collector.span(*plan)
        self.agent.store(transition)
        for training.timesteps, episode in episodes:
            self._log_episode(episode)
        training.timesteps = collector.timesteps
        return True

    def _update(self) -> None:
        training = self.training
        metrics = self._updating()
        if not metrics:
            return
        metrics |= self.agent.rewards.take_metrics()
        self.collector.carry = self.policy.actor.network.refresh(self.collector.carry)
        training.updates += 1
        clock = training.episodes if self.settings.logs_by_episode else training.updates
        next_row = _next_multiple(self._logged_at, self.settings.log_interval)
        if (training.updates == 1 and self.settings.log_interval > 0) or clock >= next_row:
            self._logged_at = clock
            row = {
                "timesteps": training.timesteps,
                "updates": training.updates,
                "episodes": training.episodes,
                "seconds": round(self.seconds, 3),
                "steps_per_second": round(training.timesteps / max(self.seconds, 1e-9)),
                **means(self._recent),
                **metrics,
            }
            if self.settings.log_resources:
                row |= resource_metrics(self.policy, self._acting, self._updating)
            self._logs.add("metrics", row)
            self._display.show_metrics(row)
        self._tell("on_update", metrics)

    def _log_episode(self, episode: Episode) -> None:
        self.training.episodes += 1
        self._recent.append(episode)
        row = {
            "timesteps": self.training.timesteps,
            "env": episode.env_index,
            "return": episode.total_reward,
            "length": episode.length,
            "success": None if episode.success is None else int(episode.success),
        }
        self._logs.add("episodes", row)
        self._tell("on_episode", episode)

    def _show(self, *, final: bool = False) -> None:
        training = self.training
        done = training.episodes if self.settings.n_episodes else training.timesteps
        self._display.show(done, means(self._recent), training.notes, final=final)

    def _scheduled_duties(self) -> float:
        """Evaluate and save if it is time to, and return the step at which to look again."""
        timesteps, settings = self.training.timesteps, self.settings
        eval_freq = settings.eval_freq if self.eval_envs is not None else 0
        # A lone environment that also trains, such as a robot, finishes its episode first.
        is_busy = self.eval_envs is self.collector.envs and settings.n_envs == 1
        is_busy = is_busy and not self.collector.is_between_episodes()
        if timesteps >= _next_multiple(self._evaluated_at, eval_freq) and not is_busy:
            self._evaluate()
        if timesteps >= _next_multiple(self._numbered_at, settings.save_freq):
            self._numbered_at = timesteps
            self.save(timesteps)
            if self._save_seconds < 1 or time.monotonic() >= self._next_autosave:
                self.save("last")
        return min(
            _next_multiple(self._evaluated_at, eval_freq),
            _next_multiple(self._numbered_at, settings.save_freq),
        )

    def _evaluate(self) -> bool:
        """False if a signal cut it short. It is then still due, so a resumed run starts with it."""
        timesteps, settings = self.training.timesteps, self.settings
        if self.eval_envs is None or settings.eval_freq < 1:
            return True
        self._free_evaluation_envs()
        seed = derive_seed(settings.seed, "evaluation", timesteps)
        try:
            self._evaluation = run_episodes(
                self.policy, self.eval_envs, settings.eval_episodes, seed, check=self._check_signal
            )
        except _CutShort:
            return False
        self._evaluated_at = timesteps
        figures = summary(self._evaluation)
        self._logs.add("evaluations", {"timesteps": timesteps, **figures})
        is_best = self.best is None or rank(figures) > rank(self.best)
        notify(
            "Evaluation at %s steps: %s%s", f"{timesteps:,}", self._evaluation, " (best)" * is_best
        )
        if is_best:
            self.best = figures
            self.save("best")
        self._tell("on_evaluation", self._evaluation)
        return True

    def _free_evaluation_envs(self) -> None:
        if self.eval_envs is self.collector.envs:
            self._truncate_episodes()

    def _check_signal(self) -> None:
        if self.signal is not None:
            raise _CutShort

    def _truncate_episodes(self) -> None:
        self.agent.truncate()
        self.collector.restart(derive_seed(self.settings.seed, "restart", self.training.timesteps))

    def _tell(self, event: str, *details: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self.training, *details)

    def save(self, which: str | int) -> None:
        self._logs.flush()
        start = time.monotonic()
        path = self.write_checkpoint(self._folder, which)
        if which == "last":
            # A large replay takes long to write, and must not take over the run.
            self.saved_at, now = self.training.timesteps, time.monotonic()
            self._save_seconds = now - start
            self._next_autosave = now + max(self.settings.autosave_seconds, 10 * self._save_seconds)
        self._tell("on_checkpoint", path)

    def write_checkpoint(self, folder: RunFolder, which: str | int) -> Path:
        """Every checkpoint can act; only the last one can also resume."""
        sections = {"policy": self.policy.state()}
        if not all(
            each.isfinite().all()
            for each in self.policy.actor.network.parameters()
            if each.requires_grad
        ):
            raise Diverged("a weight")
        if which == "last":
            sections["training"] = self.state()
        elif which == "best":
            sections["evaluation"] = {"timesteps": self.training.timesteps, **(self.best or {})}
        checkpoint.write(folder.checkpoint(which), sections)
        return folder.checkpoint(which)

    def state(self) -> State:
        return {
            "updates": self.training.updates,
            "episodes": self.training.episodes,
            "seconds": self.seconds,
            "evaluated_at": self._evaluated_at,
            "numbered_at": self._numbered_at,
            "logged_at": self._logged_at,
            "board_name": self.board_name,
            "threads": self.threads,
            "recent": list(self._recent),
            "rows": self.rows,
            "agent": self.agent.state(),
            "rewards": self.agent.rewards.state(),
            "pretraining": self.pretraining and self.pretraining.state(),
            "agent_random": self.agent.random.bit_generator.state,
            "collector": self.collector.state(),
            "process_random": global_state(),
        }

    def load_state(self, state: State) -> None:
        training, settings = self.training, self.settings
        fresh = self.state()
        # The environments may be of another kind now, and are checked by replaying them.
        del fresh["collector"]["envs"]
        checkpoint.require_like(state, fresh, "training")
        training.updates, training.episodes = state["updates"], state["episodes"]
        self._earlier_seconds, self.rows = state["seconds"], self.rows | state["rows"]
        self._evaluated_at, self._numbered_at = state["evaluated_at"], state["numbered_at"]
        self._logged_at, self.board_name = state["logged_at"], state["board_name"]
        self._recent.extend(
            Episode(int(index), float(total), int(length), success)
            for index, total, length, success in state["recent"]
        )
        self.agent.load_state(state["agent"])
        if self.pretraining is not None:
            self.pretraining.load_state(state["pretraining"])
        self.agent.rewards.load_state(state.get("rewards", {}))
        self.agent.random.bit_generator.state = state["agent_random"]
        self.collector.load_state(state["collector"])
        training.timesteps = self.saved_at = self.collector.timesteps

        if state["threads"] != self.threads:
            warn(
                f"the run had {state['threads']} threads and now has {self.threads}, which changes "
                f"rounding. To go on bit for bit, set num_threads to {state['threads']}."
            )
        is_one_of_a_kind = settings.eval_env == "train" or self.eval_envs is self.collector.envs
        replays = settings.replay_on_resume
        if replays or (replays is None and not is_one_of_a_kind):
            obstacle = self.collector.replay(state["collector"])
        else:
            obstacle = None if state["collector"]["seed"] is not None else "replay_on_resume is off"
        if obstacle:
            warn(
                f"the environments were not restored: {obstacle}. Their open episodes are closed "
                "as truncated, so from here the run differs from one that never stopped."
            )
            self._truncate_episodes()
        restore_globals(state["process_random"])


def _next_multiple(done_at: int, every: int) -> float:
    return (done_at // every + 1) * every if every > 0 else math.inf
