"""Everything around the loop: building its parts, opening its files, and closing up after it."""

import shlex
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollick.agents.base import Task
from rollick.algorithms import ALGORITHMS
from rollick.data.normalizers import RewardScaler
from rollick.envs.building import build_envs, ready_made_size
from rollick.envs.goals import Goals
from rollick.envs.group import EnvGroup
from rollick.errors import InputError, Interrupted, TrainingError
from rollick.notices import notify, verbosity, warn
from rollick.randomness import derive_seed, own_globals, seed_globals
from rollick.settings.base import Settings
from rollick.settings.stored import named_modules, unsaved_settings
from rollick.training import runtime, signals
from rollick.training.board import Board
from rollick.training.callbacks import build_callback
from rollick.training.collector import Collector
from rollick.training.display import Display
from rollick.training.evaluation import Evaluation
from rollick.training.logs import Logs
from rollick.training.loop import Loop
from rollick.training.policy import Policy, building_networks, require_fit
from rollick.training.run_folder import RunFolder, as_path


@dataclass(frozen=True)
class Run:
    """What `train` and `resume` return."""

    path: Path
    timesteps: int
    seconds: float
    """Spent training, evaluating and saving, over all of the run's starts."""
    backend: str
    """`kernels` or `torch`."""
    evaluation: Evaluation | None
    """Of the final policy, if this call evaluated it."""


@contextmanager
def assemble(settings: Settings) -> Iterator[Loop]:
    """Build a run's parts. Nothing is written, so bad input leaves nothing behind."""
    with ExitStack() as stack:
        stack.enter_context(verbosity(settings.verbose))
        stack.enter_context(own_globals(settings.seed))
        envs = _build(settings, settings.env, settings.n_envs, settings.env_kwargs)
        stack.enter_context(closing(envs))
        _require_suitable(settings, envs)
        policy = Policy(settings, envs.observation_layout, envs.action_layout)
        scaler = None
        if settings.normalize.norm_reward:
            scaler = RewardScaler(envs.size, settings.gamma, settings.normalize.clip_reward)
        task = Task(policy.preprocessor, envs.action_layout, scaler, _goals(settings, envs))
        random = np.random.default_rng(derive_seed(settings.seed, "agent"))
        with building_networks(settings, policy.backend, "critics"):
            agent = ALGORITHMS[settings.algo].agent_class()(settings, policy.actor, task, random)
        count = runtime.choose_threads(settings, policy.actor.network, agent.minibatch_size())
        stack.enter_context(runtime.threads(policy.backend, count))

        eval_envs = _evaluation_envs(settings, envs)
        if eval_envs is not None and eval_envs is not envs:
            stack.enter_context(closing(eval_envs))
            require_fit(envs.observation_layout, envs.action_layout, eval_envs)
        collector = Collector(
            envs, policy.preprocessor, settings.seed, learns=True, reward_scaler=scaler
        )
        callbacks = [build_callback(reference) for reference in settings.callback]
        # From here on the run must not depend on how many evaluation environments were made.
        seed_globals(derive_seed(settings.seed, "process"))
        yield Loop(policy, agent, collector, eval_envs, callbacks)


def _suitable_algorithms(envs: EnvGroup) -> str:
    actors = {name: each.agent_class().actor_class for name, each in ALGORITHMS.items()}
    return ", ".join(
        name for name, actor in actors.items() if not actor.obstacle(envs.action_layout)
    )


def _require_suitable(settings: Settings, envs: EnvGroup) -> None:
    actions = envs.action_layout
    if obstacle := ALGORITHMS[settings.algo].agent_class().actor_class.obstacle(actions):
        raise InputError(
            f"{settings.algo} cannot act in the action space of {envs.name}, {actions.space}: "
            f"{obstacle}. These algorithms work with it as it is: {_suitable_algorithms(envs)}."
        )
    if settings.use_sde and not actions.is_continuous:
        raise InputError(
            f"use_sde is for continuous actions, and {envs.name} has none. Leave it out."
        )


def _goals(settings: Settings, envs: EnvGroup) -> Goals | None:
    try:
        return Goals(envs) if getattr(settings, "her", None) else None
    except InputError as error:
        raise InputError(
            f"her needs a goal environment, and {envs.name} is not one: {error}. "
            f"Without her, these algorithms work with it: {_suitable_algorithms(envs)}."
        ) from error


def _build(settings: Settings, env: Any, size: int, keywords: dict[str, Any]) -> EnvGroup:
    in_processes = settings.vec_env == "subproc"
    if env is not settings.env and ready_made_size(env):
        in_processes = False
    return build_envs(
        env,
        size,
        keywords,
        settings.env_wrapper,
        settings.gym_packages,
        in_processes=in_processes,
        seed=settings.seed,
    )


def _evaluation_envs(settings: Settings, envs: EnvGroup) -> EnvGroup | None:
    env = settings.eval_env
    if settings.eval_freq < 1:
        return None
    if env == "train" or (env is settings.env and ready_made_size(env)):
        return envs
    if env is None and ready_made_size(settings.env):
        notify(
            "Evaluation is skipped: this environment cannot be copied. Pass eval_env to turn it on."
        )
        return None
    env = settings.env if env is None else env
    return _build(settings, env, settings.n_eval_envs, settings.evaluation_keywords(env))


def start(loop: Loop) -> Run:
    """Train in a new run folder."""
    settings = loop.settings
    try:
        loop.collector.prepare()
    except TrainingError as error:
        raise InputError(f"{error} Mend the environment's reset.") from error

    def fill(folder: RunFolder) -> None:
        folder.write_settings(settings)
        loop.write_checkpoint(folder, "last")

    parent = as_path(settings.log_folder, "log_folder") / settings.algo
    with signals.catching(loop.interrupt):
        folder = RunFolder.create(parent, loop.collector.envs.name, fill)
        with folder.locked():
            return _run(loop, folder)


def go_on(loop: Loop, folder: RunFolder) -> Run:
    """Train further in a folder that the caller has locked, with a loop that it has restored."""
    with signals.catching(loop.interrupt):
        folder.write_settings(loop.settings)
        return _run(loop, folder)


def _run(loop: Loop, folder: RunFolder) -> Run:
    settings, training = loop.settings, loop.training
    _announce(loop, folder)
    board = None
    if settings.tensorboard_log is not None:
        root = as_path(settings.tensorboard_log, "tensorboard_log")
        board = Board(root / settings.algo / folder.path.resolve().name, training.timesteps)
    try:
        _write_status(loop, folder, "running")
        with (
            closing(Logs(folder.path, loop.rows, board)) as logs,
            closing(Display(settings.verbose, training.timesteps, settings.n_timesteps)) as display,
        ):
            loop.run(folder, logs, display)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        with suppress(TrainingError):
            _write_status(loop, folder, status, error=traceback.format_exc())
        error.add_note(f"The last good checkpoint is kept. {_how_to_resume(settings, folder)}")
        raise

    if loop.signal is not None:
        _write_status(loop, folder, "interrupted")
        warn(
            "interrupted, and saved at %s steps. %s",
            f"{training.timesteps:,}",
            _how_to_resume(settings, folder),
        )
        raise Interrupted(loop.signal, folder.path)
    is_finished = training.timesteps >= settings.n_timesteps
    _write_status(loop, folder, "finished" if is_finished else "stopped")
    if is_finished and not training.updates:
        warn(
            f"n_timesteps={settings.n_timesteps} is too small for any update, so the policy is "
            f"untrained: {loop.agent.first_update()}. Raise it, or resume with a larger one."
        )
    return Run(
        folder.path, training.timesteps, loop.seconds, loop.policy.backend.name, loop.evaluation
    )


def _announce(loop: Loop, folder: RunFolder) -> None:
    settings, backend, done = loop.settings, loop.policy.backend, loop.training.timesteps
    action = f"Resuming at {done:,} steps:" if done else "Training"
    name = loop.collector.envs.name
    notify("%s %s on %s, seed %d, in %s", action, settings.algo, name, settings.seed, folder.path)
    obstacle = runtime.obstacle_to_kernels(settings, loop.policy.preprocessor.layout)
    reason = f", because {obstacle}" if obstacle and settings.backend == "auto" else ""
    notify("Backend: %s on %s%s", backend.name, backend.device, reason)


def _write_status(loop: Loop, folder: RunFolder, status: str, **facts: Any) -> None:
    folder.write_status(
        status,
        timesteps=loop.training.timesteps,
        seconds=round(loop.seconds, 3),
        backend=loop.policy.backend.name,
        device=str(loop.policy.backend.device),
        **facts,
    )


def _how_to_resume(settings: Settings, folder: RunFolder) -> str:
    if objects := [name for name in unsaved_settings(settings) if name != "callback"]:
        arguments = "".join(f", {name}=..." for name in objects)
        return f"To go on: rollick.resume({str(folder.path)!r}{arguments})"
    path = f"./{folder.path}" if str(folder.path).startswith("-") else str(folder.path)
    modules = named_modules(settings, settings.names())
    consent = ["--gym-packages", *modules] if modules else []
    return f"To go on: {shlex.join(['rollick', 'resume', path, *consent])}"
