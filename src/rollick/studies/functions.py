"""The public functions for many runs: `sweep` and `tune`."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from rollick.api import session
from rollick.api.assembly import assemble
from rollick.capacity import cores
from rollick.errors import InputError
from rollick.inference.runtime import visible_gpus
from rollick.notices import notify, verbosity
from rollick.runs.folder import read_settings
from rollick.runs.paths import pinned_cwd
from rollick.runs.settings import requested_settings
from rollick.runs.storage import PathLike, as_path
from rollick.settings.fields import amount, at_least, option
from rollick.settings.merging import merge
from rollick.studies import ray_workers, spaces, tuning
from rollick.studies import sweep as sweeping
from rollick.studies.local_workers import LocalWorker
from rollick.studies.pool import Pool
from rollick.studies.portable import for_many_runs
from rollick.studies.sweep import Sweep
from rollick.studies.trials import PRUNERS, SAMPLERS, Search
from rollick.studies.tuning import Tuning

__all__ = ["Sweep", "Tuning", "sweep", "tune"]

_USUAL_TRIALS = 500


@pinned_cwd()
def sweep(
    algo: Any = None,
    env: Any = None,
    *,
    seeds: Iterable[int] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    conf_file: PathLike | None = None,
    n_jobs: int | None = None,
    ray: str | None = None,
    cpus_per_job: float = 1,
    gpus_per_job: float = 0,
    **settings: Any,
) -> Sweep:
    """Train every combination of `algo`, `env`, `vary` and `seeds`, side by side.

    `algo` and `env` are as in `train`, or lists of such, but an environment must be an id or a
    function. `vary` has the values of each setting, as `{"gamma": [0.9, 0.99]}`. Called again, it
    skips the runs that `log_folder` has finished, and resumes those that it has begun.

    `n_jobs` run at once, by default one for each core, or as many as fit on the cluster at the
    address `ray`. Each gets its own copy of any function, class or callback. A run that fails
    ends no other.
    """
    workers = _Workers.of(n_jobs, ray, cpus_per_job, gpus_per_job)
    if "seed" in settings and seeds is not None:
        raise InputError("seed and seeds are both given. Put the one among the others.")
    usual = settings.pop("seed", _in_file(conf_file).get("seed", -1))
    seeds = [0 if usual in (None, -1) else usual] if seeds is None else _values("seeds", seeds)
    axes = {
        name: _values(name, each) if isinstance(each, list | tuple) else [each]
        for name, each in {"algo": algo, "env": env}.items()
    }
    if not isinstance(vary := vary or {}, Mapping) or not all(isinstance(x, str) for x in vary):
        raise InputError(f"vary is {vary!r:.60}. Give one such as {{'gamma': [0.9, 0.99]}}.")
    for name, values in vary.items():
        if name in ("algo", "env", "seed", "log_folder"):
            raise InputError(f"{option('vary')} cannot have {name}, which is an option of its own.")
        axes[name] = _values(f"vary: {name}", values)
    axes["seed"] = [at_least(0, option("seeds"), each) for each in seeds]
    with verbosity(settings.get("verbose")):
        planned = sweeping.plan(axes, conf_file, workers.settings() | settings)
        with workers.pool({each.settings.device for each in planned}) as pool:
            return sweeping.sweep(planned, pool)


@pinned_cwd()
def tune(
    algo: str | type | None = None,
    env: Any = None,
    *,
    n_trials: int | None = None,
    max_total_trials: int | None = None,
    search_space: Mapping[str, Any] | PathLike | None = None,
    sampler: str = "tpe",
    pruner: str = "median",
    n_startup_trials: int = 10,
    n_evaluations: int = 20,
    finalists: int = 3,
    finalist_seeds: int = 3,
    storage: PathLike | None = None,
    study_name: str | None = None,
    optimization_log_path: PathLike | None = None,
    conf_file: PathLike | None = None,
    n_jobs: int | None = None,
    ray: str | None = None,
    cpus_per_job: float = 1,
    gpus_per_job: float = 0,
    **settings: Any,
) -> Tuning:
    """Search for better settings with Optuna, and judge the best trials on fresh seeds.

    This call runs `n_trials` (by default 500), while the study has fewer than `max_total_trials`.
    Each is evaluated `n_evaluations` times, and the first `n_startup_trials` are random and never
    pruned. `search_space`, a mapping or a YAML file, is laid over the algorithm's own.

    The best `finalists`, and the untuned settings, then train on `finalist_seeds` new seeds each.
    Calls share a study through `storage` and `study_name`, and the trials' runs are kept only
    in an `optimization_log_path`. The rest is as in `sweep`.
    """
    workers = _Workers.of(n_jobs, ray, cpus_per_job, gpus_per_job)
    with verbosity(settings.get("verbose")):
        base = for_many_runs(requested_settings(algo, env, conf_file, settings))
        if base.env is None:
            raise InputError(
                "tuning scores its trials as they train online, and there is no environment. Give "
                "--env, or compare settings with rollick sweep --vary."
            )
        total = max_total_trials
        total = None if total is None else at_least(1, option("max_total_trials"), total)
        n_trials = (total or _USUAL_TRIALS) if n_trials is None else n_trials
        search = Search(
            spaces.search_space(base, search_space),
            _one_of(SAMPLERS, "sampler", sampler),
            _one_of(PRUNERS, "pruner", pruner),
            at_least(0, option("n_trials"), n_trials),
            total,
            at_least(0, option("n_startup_trials"), n_startup_trials),
            at_least(1, option("n_evaluations"), n_evaluations),
            optimization_log_path is not None,
        )
        counts = (
            at_least(1, option("finalists"), finalists),
            at_least(1, option("finalist_seeds"), finalist_seeds),
        )
        if total and search.n_trials < total:
            notify(
                "This command ends after --n-trials. Without it, it goes on to --max-total-trials."
            )
        asked = merge(base.translate(_in_file(conf_file)), base.translate(settings))
        if searched := spaces.among(search.space, asked):
            notify("Trials still search %s. To hold one, make it null in --search-space.", searched)
        # A mistake that would fail every trial must not use up the study's budget.
        trial = spaces.applied(base, {"verbose": 0} | ({"device": "cpu"} if ray else {}))
        with assemble(trial) as loop:
            session.prepare(loop, loop.settings)
        place = tuning.StudyLocation.of(base, storage, study_name)
        quiet = {key: value for key, value in workers.settings().items() if key not in settings}
        with workers.pool({base.device}) as pool:
            return tuning.tune(
                base, asked, quiet, search, place, pool, *counts, optimization_log_path
            )


class _Workers(NamedTuple):
    size: int | None
    ray: str | None
    cpus: float
    gpus: float

    @classmethod
    def of(cls, n_jobs: Any, ray: str | None, cpus: Any, gpus: Any) -> "_Workers":
        size = None if str(n_jobs) in ("None", "-1") else at_least(1, option("n_jobs"), n_jobs)
        cpus = amount(option("cpus_per_job"), cpus)
        gpus = amount(option("gpus_per_job"), gpus, may_be_zero=True)
        for flag, is_given in {"--cpus-per-job": cpus != 1, "--gpus-per-job": gpus}.items():
            if is_given and ray is None:
                notify("%s has no effect without --ray.", flag)
        return cls(size, ray, cpus, gpus)

    def settings(self) -> dict[str, Any]:
        """Runs that share a machine must not also share its cores."""
        if self.ray is not None:
            return {"verbose": 0, "num_threads": max(1, int(self.cpus))}
        return {"verbose": 0} | ({} if self.size == 1 else {"num_threads": 1})

    @contextmanager
    def pool(self, devices: Collection[str]) -> Iterator[Pool]:
        if self.ray is None:
            # `cuda:1` must keep its meaning, so then every worker sees every GPU.
            gpus = [] if any(":" in device for device in devices) else visible_gpus()
            yield Pool(functools.partial(LocalWorker, gpus=gpus), self.size or cores())
        else:
            with ray_workers.cluster(self.ray, self.cpus, self.gpus, devices) as (new, room):
                yield Pool(new, self.size or room)


def _in_file(conf_file: PathLike | None) -> dict[str, Any]:
    return {} if conf_file is None else read_settings(as_path(conf_file, "conf_file"))


def _values(name: str, given: Any) -> list[Any]:
    is_listed = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    if not (values := [*given] if is_listed else []):
        raise InputError(f"{name} is {given!r:.60}. Give a list of one value or more.")
    return values


def _one_of(choices: Collection[str], name: str, given: Any) -> str:
    if given not in choices:
        raise InputError(f"{name}: {given!r:.40} is not one of {', '.join(choices)}.")
    return given
