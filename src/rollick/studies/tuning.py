"""Tuning: trials, then the best of them again on fresh seeds, then the results."""

import statistics
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings

import numpy as np

from rollick.errors import InputError, TrainingError
from rollick.notices import notify, warn
from rollick.randomness import derive_seed
from rollick.runs.storage import FORMAT_VERSION, as_path, locked, write_text
from rollick.settings.base import Settings
from rollick.settings.file_names import safe_name
from rollick.settings.plain import from_plain
from rollick.settings.resolve import validate
from rollick.settings.traits import Trait
from rollick.settings.yaml_files import dump_yaml
from rollick.studies import spaces, sweep
from rollick.studies.figures import drawing
from rollick.studies.jobs import Job
from rollick.studies.journal import detach
from rollick.studies.pool import Pool
from rollick.studies.portable import name_of, objects_in, warn_of_names
from rollick.studies.study import is_running, load_optuna, open_study, original_task
from rollick.studies.tables import write_csv
from rollick.studies.trials import Search, Trials
from rollick.training.evaluation import rank

_FEWEST_FINAL_EPISODES = 20
_JOURNAL = "journal.log"


@dataclass(frozen=True)
class Tuning:
    """What `tune` returns. While other processes still run trials, there is no winner yet."""

    folder: Path
    trials: list[dict[str, Any]]
    """For `pandas.DataFrame`: each trial's `state`, `score` and values, as in `trials.csv`."""
    finalists: list[dict[str, Any]] = field(default_factory=list)
    """Their scores on fresh seeds, with the winner first."""
    best: Path | None = None
    """All of the winner's settings, for `train`'s `conf_file`."""
    best_settings: dict[str, Any] | None = None
    """Only those that were searched, as arguments for `train`. Empty if the untuned ones won."""


class StudyLocation(NamedTuple):
    folder: Path
    storage: str
    name: str

    @classmethod
    def of(cls, settings: Settings, storage: Any, name: str | None) -> "StudyLocation":
        name = name or f"{settings.algo}-{name_of(settings.env)}"
        folder = as_path(settings.log_folder, "log_folder") / "studies" / safe_name(name, room=0)
        return cls(folder, str(storage or folder / _JOURNAL), name)


def tune(
    given: Settings,
    asked: dict[str, Any],
    for_workers: dict[str, Any],
    search: Search,
    place: StudyLocation,
    pool: Pool,
    finalists: int,
    seeds: int,
    runs: Any,
) -> Tuning:
    """`asked` is what flags and files gave. `runs` is a folder for the trials' runs, or None."""
    if place.storage == str(journal := place.folder / _JOURNAL):
        detach(journal)
    study = open_study(place.storage, place.name)
    given = original_settings(study, given, asked, search)
    base = spaces.applied(given, for_workers)
    notify("Tuning %s on %s, seed %d, in %s", base.algo, name_of(base.env), base.seed, place.folder)
    with tempfile.TemporaryDirectory(prefix="rollick-") as scratch:
        pool.run(
            Trials(study, base, search, as_path(runs or scratch, "optimization_log_path")),
            place.folder,
        )

    # Processes that end together take turns, and the later ones find the final runs done.
    with locked(place.folder):
        trials = [each for each in study.trials if "values" in each.user_attrs]
        write_csv(place.folder / "trials.csv", table := [_row(trial) for trial in trials])
        if any(map(is_running, trials)):
            notify("Other processes still run trials. The last to end names the winner.")
            return Tuning(place.folder, table)
        complete = [each for each in trials if each.state.name == "COMPLETE"]
        if not complete:
            errors = [each.user_attrs["error"] for each in trials if "error" in each.user_attrs]
            raise TrainingError(f"no trial is complete. {errors[-1] if errors else 'Run more.'}")
        _draw(study, trials, place.folder)
        complete.sort(key=lambda trial: rank(trial.user_attrs["evaluation"]), reverse=True)
        candidates: dict[str, dict[str, Any]] = {}
        for each in complete:
            if len(candidates) < finalists and each.user_attrs["values"] not in candidates.values():
                candidates[f"trial {each.number}"] = each.user_attrs["values"]
        rows = _run_finalists(base, candidates | {"untuned": {}}, seeds, place, pool)
        write_csv(place.folder / "finalists.csv", rows)
        values = candidates.get(rows[0]["candidate"], {})
        best = spaces.applied(given, values | {"seed": -1})
        header = {"format_version": FORMAT_VERSION, "preset": "none"}
        write_text(file := place.folder / "best.yaml", dump_yaml(header | best.written()))
    return Tuning(place.folder, table, rows, file, spaces.nested(values))


def original_settings(
    study: Any, given: Settings, asked: dict[str, Any], search: Search
) -> Settings:
    """Scores compare only among trials of one task, so a study keeps to the one it began with.

    A later release may have other presets and more settings, which must not end the study. So
    only what the command itself asks for can conflict with it.
    """
    now, free = given.written(), {*given.names_with(Trait.INCIDENTAL), "seed", "eval_freq"}
    method = {"space": spaces.written(search.space), "n_evaluations": search.n_evaluations}
    first = original_task(study, {key: now[key] for key in now.keys() - free} | method)
    conflicts = [key for key, value in method.items() if first.pop(key) != value]
    conflicts += [key for key in ("algo", "env") if first[key] != now[key]]
    if not conflicts:
        own = {key: now[key] for key in free & now.keys()}
        # The study knows the user's functions and classes by their names alone.
        known = {
            key: x for key, x in objects_in(given).items() if (first | own).get(key) == now[key]
        }
        began = validate(type(given), from_plain(first | own) | known)
        then = began.written()
        differing = sorted(key for key in now if now[key] != then[key])
        conflicts = [
            key
            for key in differing
            if (key in asked and _differs(asked[key], now[key], then[key], given.section(key)))
            or key in objects_in(began).keys() - known.keys()
        ]
    if conflicts:
        raise InputError(
            f"the study {study.study_name} began with other values of "
            f"{', '.join(conflicts)}. Set them back, or give another --study-name."
        )
    if known and study.trials:
        warn_of_names("the study's earlier trials", known, "study_name")
    if differing:
        warn(
            f"the study keeps the values that it began with for {', '.join(differing)}. "
            "For this command's, give another --study-name."
        )
    return began


def _differs(asked: Any, now: Any, then: Any, section: Any) -> bool:
    """Of a section, only the keys that were asked for count."""
    if section and all(isinstance(each, dict) for each in (asked, now, then)):
        return any(now.get(key) != then.get(key) for key in asked)
    return True


def trial_values(place: StudyLocation, number: int) -> dict[str, Any]:
    trials = open_study(place.storage, place.name, creates=False).trials
    if not (number < len(trials) and "values" in trials[number].user_attrs):
        raise InputError(f"the study {place.name} has no trial {number} with Rollick's values.")
    return trials[number].user_attrs["values"]


def _run_finalists(
    base: Settings,
    candidates: dict[str, dict[str, Any]],
    seeds: int,
    place: StudyLocation,
    pool: Pool,
) -> list[dict[str, Any]]:
    """The best trial is partly the luckiest, so only these fresh runs decide."""
    folder, jobs = place.folder / "finalists", []
    own = {
        "eval_freq": max(1, base.n_timesteps),
        "eval_episodes": max(base.eval_episodes, _FEWEST_FINAL_EPISODES),
        "log_folder": str(folder),
    }
    for name, values in candidates.items():
        for index in range(seeds):
            # The same for every process of the study, whatever its own seed.
            seed = derive_seed(0, f"finalists of {place.name}", index)
            settings = spaces.applied(base, values | own | {"seed": seed})
            jobs.append(Job.of(f"{name}, fresh seed {index + 1}", settings))
    sweep.complete(jobs := sweep.match(jobs, folder), folder, pool)
    outcomes, rows = [*map(sweep.outcome, jobs)], []
    for index, (name, values) in enumerate(candidates.items()):
        finished = [
            each for each in outcomes[index * seeds :][:seeds] if each["mean_return"] is not None
        ]
        means = {
            key: statistics.fmean(each[key] or 0.0 for each in finished)
            if finished and any(each[key] is not None for each in outcomes)
            else None
            for key in ("mean_return", "success_rate")
        }
        rows.append({"candidate": name, "seeds_finished": len(finished), **means, **values})
    if not any(row["seeds_finished"] for row in rows):
        raise TrainingError(f"every finalist failed: {outcomes[0]['error']}")
    return sorted(
        rows,
        key=lambda row: (row["seeds_finished"], row["seeds_finished"] and rank(row)),
        reverse=True,
    )


def _row(trial: Any) -> dict[str, Any]:
    notes, stats = trial.user_attrs, trial.user_attrs.get("evaluation", {})
    state = "lost" if trial.state.name == "FAIL" and "error" not in notes else trial.state.name
    seconds = notes.get("seconds", trial.duration and trial.duration.total_seconds())
    return {
        "trial": trial.number,
        "state": state.lower(),
        "score": trial.value,
        **{name: stats.get(name) for name in ("mean_return", "success_rate")},
        "seconds": seconds and round(seconds, 1),
        "seed": notes.get("seed"),
        **notes["values"],
        "error": notes.get("error"),
    }


def _draw(study: Any, trials: list[Any], folder: Path) -> None:
    with drawing(folder / "history.png") as figure:
        axes = figure.add_subplot(xlabel="Trial", ylabel="Score")
        for state, marker, color in (("PRUNED", "x", "grey"), ("COMPLETE", "o", "C0")):
            own = [each for each in trials if each.state.name == state and each.value is not None]
            numbers, scores = [each.number for each in own], [each.value for each in own]
            axes.scatter(numbers, scores, 16, color, marker=marker, label=state.lower())
        axes.step(numbers, np.maximum.accumulate(scores), "C1", where="post", label="best so far")
        figure.legend(loc="outside upper center", ncols=3)

    importance, importances = load_optuna().importance, {}
    with suppress(ValueError, RuntimeError, ZeroDivisionError), catch_warnings(action="ignore"):
        importances = importance.get_param_importances(
            study, evaluator=importance.PedAnovaImportanceEvaluator()
        )
    with drawing(folder / "importance.png") as figure:
        axes = figure.add_subplot(xlabel="Importance (PED-ANOVA)")
        axes.barh(
            [name.removeprefix("1 - ") for name in importances][::-1], [*importances.values()][::-1]
        )
        if not importances:
            axes.set_title("There are too few complete trials to tell.")
