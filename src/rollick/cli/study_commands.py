"""`rollick sweep` and `rollick tune`."""

import functools
import shlex
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from rollick.api import session
from rollick.api.assembly import assemble
from rollick.cli import flags
from rollick.cli.requests import TEXT_KEYS, Result, amount, notify_unused, run_request
from rollick.errors import InputError
from rollick.inference.runtime import visible_gpus
from rollick.notices import notify, verbosity
from rollick.runs.folder import read_settings
from rollick.runs.settings import requested_settings
from rollick.runs.storage import as_path
from rollick.settings.base import Settings
from rollick.settings.fields import at_least
from rollick.settings.flag_values import parse_value
from rollick.settings.merging import merge
from rollick.studies import ray_workers, spaces, tables, tuning
from rollick.studies import sweep as sweeping
from rollick.studies.local_workers import LocalWorker
from rollick.studies.pool import Pool
from rollick.studies.trials import Search


def sweep(arguments: Namespace) -> Result:
    algos, envs, given = run_request(arguments)
    in_file = read_settings(as_path(arguments.conf_file, "-conf")) if arguments.conf_file else {}
    usual = given.pop("seed", 0 if in_file.get("seed", -1) == -1 else in_file["seed"])
    seeds = [at_least(0, "--seeds", each) for each in arguments.seeds or [usual]]
    axes = {"algo": algos, "env": envs, **_varied(arguments.vary), "seed": seeds}
    axes = {key: each if isinstance(each, list) else [each] for key, each in axes.items()}
    planned = sweeping.plan(axes, arguments.conf_file, _for_workers(arguments) | given)
    for each in planned:
        _require_own_files(each.settings)
    with _pool(arguments, {each.settings.device for each in planned}) as pool:
        folder, rows = sweeping.sweep(planned, pool)
    failed = sum(row["status"] != "finished" for row in rows)
    shown = [{key: value for key, value in row.items() if key != "error"} for row in rows]
    text = f"{tables.plain(shown)}\nThe table is in {folder / 'sweep.csv'}"
    return Result(text, {"folder": str(folder), "failed": failed, "runs": rows}, int(failed > 0))


def tune(arguments: Namespace) -> Result:
    algo, env, given = run_request(arguments)
    base = requested_settings(algo, env, arguments.conf_file, given)
    if base.env is None:
        raise InputError(
            "tuning scores its trials as they train online, and there is no environment. Give "
            "--env, or compare settings with rollick sweep --vary."
        )
    total = arguments.max_total_trials and at_least(
        1, "--max-total-trials", arguments.max_total_trials
    )
    search = Search(
        spaces.search_space(base, arguments.search_space),
        arguments.sampler,
        arguments.pruner,
        at_least(0, "--n-trials", arguments.n_trials or total or 500),
        total,
        at_least(0, "--n-startup-trials", arguments.n_startup_trials),
        at_least(1, "--n-evaluations", arguments.n_evaluations),
        arguments.optimization_log_path is not None,
    )
    _require_own_files(base)
    if total and search.n_trials < total:
        notify("This command ends after --n-trials. Without it, it goes on to --max-total-trials.")
    asked = _asked(base, arguments.conf_file, given)
    if searched := _held(search.space, asked):
        notify("Trials still search %s. To hold one, make it null in --search-space.", searched)
    # A mistake that would fail every trial must not use up the study's budget.
    with assemble(
        spaces.applied(base, {"verbose": 0} | ({"device": "cpu"} if arguments.ray else {}))
    ) as loop:
        session.prepare(loop, loop.settings)
    place = tuning.StudyLocation.of(base, arguments.storage, arguments.study_name)
    counts = (
        at_least(1, "--finalists", arguments.finalists),
        at_least(1, "--finalist-seeds", arguments.finalist_seeds),
    )
    quiet = {key: value for key, value in _for_workers(arguments).items() if key not in given}
    with _pool(arguments, {base.device}) as pool:
        folder, trials, rows = tuning.tune(
            base, asked, quiet, search, place, pool, *counts, arguments.optimization_log_path
        )
    best = str(folder / "best.yaml") if rows else None
    text = f"The study has {trials} trials. The results are in {folder}"
    if rows:
        names = ("candidate", "seeds_finished", "mean_return", "success_rate")
        text = f"{tables.plain([{name: row[name] for name in names} for row in rows])}\n{text}"
        text += f"\nTo train the winner: {shlex.join(['rollick', 'train', '-conf', str(best)])}"
    return Result(text, {"folder": str(folder), "trials": trials, "best": best, "finalists": rows})


def trial_settings(
    arguments: Namespace, algo: Any, env: Any, given: dict[str, Any]
) -> dict[str, Any]:
    """`given`, over the values of the trial that `--trial-id` names."""
    with verbosity(0):
        base = requested_settings(algo, env, arguments.conf_file, given)
    place = tuning.StudyLocation.of(base, arguments.storage, arguments.study_name)
    values = tuning.trial_values(place, at_least(0, "--trial-id", arguments.trial_id))
    return merge(base.translate(spaces.nested(values)), base.translate(given))


def _require_own_files(settings: Settings) -> None:
    if isinstance(getattr(settings, "save_replay_buffer", None), str):
        raise InputError("these runs cannot share a file. Give --save-replay-buffer alone.")


def _asked(base: Settings, conf_file: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The settings that the flags or the file give, as against those of a preset."""
    in_file = read_settings(as_path(conf_file, "-conf")) if conf_file else {}
    return merge(base.translate(in_file), base.translate(given))


def _held(space: spaces.Space, values: dict[str, Any]) -> list[str]:
    """The searched settings that are also among `values`."""
    held = []
    for key in sorted(space):
        name, _, inner = key.partition(".")
        if name in values and (not inner or inner in (values[name] or {})):
            held.append(key)
    return held


def _varied(pairs: list[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for pair in pairs:
        key, _, text = pair.partition(":")
        listed = text if text.strip().startswith("[") else f"[{text}]"
        values = parse_value(listed, pair, is_name=key in TEXT_KEYS)
        if not (key and values) or key in ("algo", "env", "seed", "log_folder"):
            raise InputError(
                f"--vary {pair}: write a setting and its values, as gamma:0.9,0.99. "
                "Algorithms, environments and seeds have flags of their own."
            )
        axes[key] = [*axes.get(key, []), *values]
    return axes


def _for_workers(arguments: Namespace) -> dict[str, Any]:
    """Runs that share a machine must not also share its cores."""
    if arguments.ray:
        return {"verbose": 0, "num_threads": max(1, int(_resources(arguments)[0]))}
    return {"verbose": 0} | ({} if str(arguments.n_jobs) == "1" else {"num_threads": 1})


def _resources(arguments: Namespace) -> tuple[float, float]:
    cpus = amount("--cpus-per-job", arguments.cpus_per_job)
    return cpus, amount("--gpus-per-job", arguments.gpus_per_job, may_be_zero=True)


@contextmanager
def _pool(arguments: Namespace, devices: Collection[str]) -> Iterator[Pool]:
    is_given = str(arguments.n_jobs) not in ("None", "-1")
    size = at_least(1, "--n-jobs", arguments.n_jobs) if is_given else None
    if arguments.ray is None:
        notify_unused(arguments, flags.add_workers, "without --ray", ["n_jobs"])
        usable = getattr(psutil.Process(), "cpu_affinity", lambda: range(psutil.cpu_count()))
        # `cuda:1` must keep its meaning, so then every worker sees every GPU.
        gpus = [] if any(":" in device for device in devices) else visible_gpus()
        yield Pool(functools.partial(LocalWorker, gpus=gpus), size or len(usable()))
    else:
        with ray_workers.cluster(arguments.ray, *_resources(arguments), devices) as (
            new_worker,
            room,
        ):
            yield Pool(new_worker, size or room)
