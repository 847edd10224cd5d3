"""The commands that use a saved policy: `eval`, `enjoy`, `record`, `export` and `collect`."""

import dataclasses
from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import rollick
from rollick.algorithms import algorithm_name, is_auto
from rollick.api.playing import MonitorFiles, play
from rollick.api.video import LONGEST, VideoRecorder
from rollick.cli import flags, requests
from rollick.cli.requests import Result
from rollick.compat import zoo
from rollick.envs.building import make_env
from rollick.envs.rendering import make_rendering
from rollick.errors import InputError
from rollick.inference import runtime
from rollick.inference.environment import policy_task
from rollick.inference.sizes import MAX_THREADS
from rollick.notices import notify, verbosity
from rollick.randomness import own_globals
from rollick.runs.folder import RunFolder, find_run
from rollick.runs.storage import as_path
from rollick.settings.fields import at_least
from rollick.settings.file_names import safe_name
from rollick.settings.flag_values import parse_pairs
from rollick.settings.own_algorithm import is_own
from rollick.training.evaluation import Evaluation, summarize, summary

_MOST_ENVS = 1024


def evaluate(arguments: Namespace) -> Result:
    evaluation = rollick.evaluate(
        _policy(arguments),
        arguments.env,
        arguments.episodes,
        arguments.seed,
        deterministic=arguments.deterministic,
        env_kwargs=parse_pairs(arguments.env_kwargs),
        info_keywords=arguments.info_keywords,
        action_mask=arguments.action_mask,
    )
    return Result(f"Evaluation: {evaluation}", _figures(evaluation))


def enjoy(arguments: Namespace) -> Result:
    policy, task = _policy_and_task(arguments)
    count = _within(1, _MOST_ENVS, "--n-envs", arguments.n_envs)
    with own_globals(_seed(arguments)), ExitStack() as stack:
        envs = [
            stack.enter_context(
                make_env(*task) if index or arguments.no_render else make_rendering(*task, "human")
            )
            for index in range(count)
        ]
        monitor = None
        if arguments.reward_log:
            folder = as_path(arguments.reward_log, "--reward-log")
            monitor = MonitorFiles(folder, count, str(task[0]))
        steps, played = _play(arguments, policy, envs, 1000, None, monitor)
    text = f": {played}" if played else ", and no episode ended"
    return Result(f"Played {steps:,} steps{text}", _stats(steps, played))


def record(arguments: Namespace) -> Result:
    policy, task = _policy_and_task(arguments)
    path, every = as_path(arguments.output, "-o"), at_least(1, "--every", arguments.every)
    fps = arguments.fps and requests.amount("--fps", arguments.fps)
    with (
        own_globals(_seed(arguments)),
        VideoRecorder(*task) as recorder,
        recorder.recording(path, every, fps),
    ):
        steps, played = _play(arguments, policy, [recorder], LONGEST, 1)
    stats = {"path": str(path), "frames": recorder.frames} | _stats(steps, played)
    return Result(f"Recorded {recorder.frames:,} frames in {path}", stats)


def export(arguments: Namespace) -> Result:
    path = as_path(arguments.output, "-o")
    interface = rollick.export(_policy(arguments), path)
    lines = [
        f"  {side} {name}: {each['type']} [{', '.join(map(str, each['shape']))}]"
        + (f" at {each['place']}" if "place" in each else "")
        for side in ("input", "output")
        for name, each in interface[f"{side}s"].items()
    ]
    if "flash_bytes" in interface:
        flash, ram = (f"{interface[f'{each}_bytes']:,} bytes" for each in ("flash", "ram"))
        lines.append(f"On a Cortex-M4 it needs about {flash} of flash, and {ram} of RAM.")
    return Result("\n".join([f"Exported to {path}", *lines]), {"path": str(path), **interface})


def collect(arguments: Namespace) -> Result:
    requests.import_packages(arguments)
    if arguments.run is None and arguments.env is None:
        raise InputError("name a run whose policy to record, or an --env to act in at random.")
    made = rollick.collect(
        arguments.run and _policy(arguments),
        arguments.env,
        arguments.n_timesteps,
        arguments.output,
        seed=arguments.seed,
        noise=arguments.noise,
        deterministic=not arguments.stochastic,
        at_random=arguments.random,
        action_mask=arguments.action_mask,
        env_kwargs=parse_pairs(arguments.env_kwargs),
    )
    score = "" if made.mean_return is None else f", with a mean return of {made.mean_return:.2f},"
    text = f"Recorded {made.timesteps:,} steps{score} in {made.path}"
    return Result(text, dataclasses.asdict(made) | {"path": str(made.path)})


def _policy(arguments: Namespace) -> "rollick.Policy":
    requests.import_packages(arguments)
    names_runs = hasattr(arguments, "exp_id")
    algo = None if names_runs and not is_own(arguments.algo) else arguments.algo
    if arguments.run and names_runs:
        requests.notify_unused(arguments, flags.add_run_name, "beside a RUN", ["algo"] * bool(algo))
    run = arguments.run or _named_as_in_the_zoo(arguments)
    which = arguments.load_checkpoint or ("best" if arguments.best else "last")
    if arguments.load_last_checkpoint:
        which = _highest_numbered(as_path(run, "RUN"))
    return rollick.load(run, which, device=arguments.device, algo=algo)


def _highest_numbered(run: Path) -> int:
    files = RunFolder.open(run).checkpoints.glob("step_*.safetensors")
    names = [file.stem.removeprefix("step_") for file in files]
    if not (steps := [int(name) for name in names if name.isdecimal()]):
        raise InputError(
            f"{run} has no numbered checkpoint, which --save-freq writes. Leave out "
            "--load-last-checkpoint to get the policy as training left it."
        )
    return max(steps)


def _named_as_in_the_zoo(arguments: Namespace) -> Path:
    if arguments.algo.lower() == "her":
        raise InputError("a hindsight run is filed under its learner. Name that, as --algo sac.")
    algo, implied = zoo.algorithm(arguments.algo)
    algo = "auto" if is_auto(algo) else algorithm_name(algo)
    env = (arguments.env or requests.DEFAULTS["env"]).rpartition(":")[2]
    number = at_least(-1, "--exp-id", arguments.exp_id)
    option = next((name for name in ("memory", "action_mask") if name in implied), None)
    if number < 0:
        return as_path(arguments.folder, "--folder") / safe_name(algo)
    run = find_run(arguments.folder, algo, env, number, option)
    notify("Loading %s", run)
    return run


def _policy_and_task(arguments: Namespace) -> tuple["rollick.Policy", tuple[Any, Any]]:
    with verbosity(_verbose(arguments)):
        policy = _policy(arguments)
        return policy, policy_task(policy, arguments.env, parse_pairs(arguments.env_kwargs), None)


def _play(
    arguments: Namespace,
    policy: "rollick.Policy",
    envs: list[Any],
    steps: int,
    episodes: int | None,
    monitor: MonitorFiles | None = None,
) -> tuple[int, Evaluation | None]:
    """`steps` and `episodes` are the limits where the flags give neither."""
    if arguments.n_timesteps or arguments.episodes:
        steps = at_least(1, "-n", arguments.n_timesteps or 2**62)
        episodes = arguments.episodes and at_least(1, "--episodes", arguments.episodes)
    threads = _within(-1, MAX_THREADS, "--num-threads", arguments.num_threads)
    limited = runtime.threads(policy.backend, threads) if threads > 0 else nullcontext()
    limits = _seed(arguments), steps, episodes, arguments.deterministic
    verbose, progress = _verbose(arguments), arguments.progress
    with verbosity(verbose or progress), limited:
        steps, finished = play(
            policy,
            envs,
            *limits,
            monitor=monitor,
            shows_progress=progress,
            shows_episodes=verbose > 0,
        )
    return steps, summarize(finished, policy.settings.info_keywords) if finished else None


def _within(lowest: int, highest: int, flag: str, text: Any) -> int:
    if (value := at_least(lowest, flag, text)) > highest:
        raise InputError(f"{flag}: {value:,} is over the limit, {highest:,}.")
    return value


def _verbose(arguments: Namespace) -> int:
    return at_least(0, "--verbose", arguments.verbose)


def _seed(arguments: Namespace) -> int:
    return at_least(0, "--seed", arguments.seed)


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    return summary(evaluation) | ({"info": evaluation.info} if evaluation.info else {})


def _stats(steps: int, played: Evaluation | None) -> dict[str, Any]:
    unknown = dict.fromkeys(("mean_return", "std_return", "mean_length", "success_rate"))
    return {"timesteps": steps} | (_figures(played) if played else unknown | {"episodes": 0})
