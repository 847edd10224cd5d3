"""`rollick sweep` and `rollick tune`."""

import shlex
from argparse import Namespace
from typing import Any

import rollick
from rollick.cli import flags
from rollick.cli.requests import TEXT_KEYS, Result, run_request, values_of
from rollick.errors import InputError
from rollick.notices import verbosity
from rollick.runs.settings import requested_settings
from rollick.settings.fields import at_least
from rollick.settings.flag_values import parse_value
from rollick.settings.merging import merge
from rollick.studies import spaces, tables, tuning


def sweep(arguments: Namespace) -> Result:
    algos, envs, given = run_request(arguments)
    options = values_of(arguments, flags.add_workers) | {"conf_file": arguments.conf_file}
    options |= {"seeds": arguments.seeds, "vary": _varied(arguments.vary)}
    done = rollick.sweep(algos, envs, **_joined(options, given))
    shown = [{key: value for key, value in row.items() if key != "error"} for row in done.runs]
    text = f"{tables.plain(shown)}\nThe table is in {done.folder / 'sweep.csv'}"
    record = {"folder": str(done.folder), "failed": done.failed, "runs": done.runs}
    return Result(text, record, int(done.failed > 0))


def tune(arguments: Namespace) -> Result:
    algo, env, given = run_request(arguments)
    options = values_of(arguments, flags.add_tuning) | {"conf_file": arguments.conf_file}
    done = rollick.tune(algo, env, **_joined(options, given))
    best, rows = done.best and str(done.best), done.finalists
    text = f"The study has {len(done.trials)} trials. The results are in {done.folder}"
    if best:
        names = ("candidate", "seeds_finished", "mean_return", "success_rate")
        text = f"{tables.plain([{name: row[name] for name in names} for row in rows])}\n{text}"
        text += f"\nTo train the winner: {shlex.join(['rollick', 'train', '-conf', best])}"
    record = {"folder": str(done.folder), "trials": len(done.trials), "best": best}
    return Result(text, record | {"finalists": rows})


def trial_settings(
    arguments: Namespace, algo: Any, env: Any, given: dict[str, Any]
) -> dict[str, Any]:
    """`given`, over the values of the trial that `--trial-id` names."""
    with verbosity(0):
        base = requested_settings(algo, env, arguments.conf_file, given)
    place = tuning.StudyLocation.of(base, arguments.storage, arguments.study_name)
    values = tuning.trial_values(place, at_least(0, "--trial-id", arguments.trial_id))
    return merge(base.translate(spaces.nested(values)), base.translate(given))


def _joined(options: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    for name in sorted(options.keys() & settings.keys()):
        raise InputError(f"{name} is not a setting. Give it as --{name.replace('_', '-')}.")
    return options | settings


def _varied(pairs: list[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for pair in pairs:
        key, _, text = pair.partition(":")
        listed = text if text.strip().startswith("[") else f"[{text}]"
        values = parse_value(listed, pair, is_name=key in TEXT_KEYS)
        if not (key and values):
            raise InputError(f"--vary {pair}: write a setting and its values, as gamma:0.9,0.99.")
        axes[key] = [*axes.get(key, []), *values]
    return axes
