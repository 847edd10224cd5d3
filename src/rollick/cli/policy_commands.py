"""The commands that use a saved policy: `eval`, `enjoy`, `record`, `export` and `collect`."""

import dataclasses
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import rollick
from rollick.algorithms import algorithm_name, is_auto
from rollick.api.playing import MonitorFiles, watch
from rollick.cli import flags, requests
from rollick.cli.requests import Result
from rollick.compat import zoo
from rollick.envs.building import make_env
from rollick.envs.rendering import make_rendering
from rollick.errors import InputError
from rollick.inference.environment import policy_task
from rollick.notices import notify, verbosity
from rollick.randomness import own_globals
from rollick.runs.folder import RunFolder, find_run
from rollick.runs.storage import as_path
from rollick.settings.fields import at_least, within
from rollick.settings.file_names import safe_name
from rollick.settings.flag_values import parse_pairs
from rollick.settings.own_algorithm import is_own
from rollick.training.evaluation import Evaluation, summary

_MOST_ENVS = 1024
_USUAL_STEPS = 1000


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
    with verbosity(at_least(0, "--verbose", arguments.verbose)):
        policy = _policy(arguments)
        task = policy_task(policy, arguments.env, parse_pairs(arguments.env_kwargs), None)
    count, options = within(1, _MOST_ENVS, "--n-envs", arguments.n_envs), _playing(arguments)
    if options["n_timesteps"] is None and options["episodes"] is None:
        options["n_timesteps"] = _USUAL_STEPS
    with own_globals(at_least(0, "--seed", arguments.seed)), ExitStack() as stack:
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
        steps, played = watch(policy, envs, **options, monitor=monitor)
    text = f": {played}" if played else ", and no episode ended"
    return Result(f"Played {steps:,} steps{text}", _stats(steps, played))


def record(arguments: Namespace) -> Result:
    with verbosity(at_least(0, "--verbose", arguments.verbose)):
        policy = _policy(arguments)
    video = rollick.record(
        policy,
        arguments.output,
        arguments.env,
        env_kwargs=parse_pairs(arguments.env_kwargs),
        every=arguments.every,
        fps=arguments.fps,
        **_playing(arguments),
    )
    facts = {"path": str(video.path), "frames": video.frames}
    text = f"Recorded {video.frames:,} frames in {video.path}"
    return Result(text, facts | _stats(video.timesteps, video.evaluation))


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
    run = _named_as_in_the_zoo(arguments) if arguments.run is None else arguments.run
    which = arguments.load_checkpoint or ("best" if arguments.best else "last")
    if arguments.load_last_checkpoint:
        which = _highest_numbered(as_path(run, "RUN"))
    return rollick.load(run, which, device=arguments.device, algo=algo)


def _highest_numbered(run: Path) -> int:
    if not (steps := RunFolder.open(run).numbered_checkpoints()):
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


def _playing(arguments: Namespace) -> dict[str, Any]:
    names = "n_timesteps episodes seed deterministic num_threads verbose progress"
    return {name: getattr(arguments, name) for name in names.split()}


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    return summary(evaluation) | ({"info": evaluation.info} if evaluation.info else {})


def _stats(steps: int, played: Evaluation | None) -> dict[str, Any]:
    unknown = dict.fromkeys(("mean_return", "std_return", "mean_length", "success_rate"))
    return {"timesteps": steps} | (_figures(played) if played else unknown | {"episodes": 0})
