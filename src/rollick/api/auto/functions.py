"""Starting and resuming `auto`, and everything around its race."""

import functools
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NoReturn

import cloudpickle

from rollick import clock
from rollick.api.auto import candidates, explaining, ranking
from rollick.api.auto.display import Display
from rollick.api.auto.publishing import publish, reenter
from rollick.api.auto.race import Choice, Race, candidate_folder
from rollick.api.auto.ranking import MOST_CANDIDATES
from rollick.api.auto.record import Entry, Record
from rollick.api.auto.request import Request
from rollick.api.auto.runners import Lost, Runner, Workers
from rollick.api.auto.survey import Survey, look
from rollick.api.resuming import require_more_time
from rollick.api.session import Run, how_to_resume
from rollick.capacity import cores, machine_memory
from rollick.envs.building import Recipe, build_envs, ready_made_size
from rollick.errors import InputError, Interrupted, TrainingError
from rollick.notices import headline, notify, verbosity, warn
from rollick.runs.folder import RunFolder, read_settings
from rollick.runs.storage import as_path, remove, write_text
from rollick.settings.base import Settings
from rollick.settings.budget import duration
from rollick.settings.plain import to_plain
from rollick.settings.traits import Trait
from rollick.training import signals

_NEEDED = "env", "time_budget"
_FEWEST_SECONDS_FOR_WORKERS = 10
_BYTES_FOR_A_WORKER = 1_000_000_000


def train(env: Any, from_file: Mapping[str, Any], given: Mapping[str, Any]) -> Run:
    began_at = clock.now()
    request = Request.new(env, from_file, given)
    settings = request.settings
    with verbosity(settings.verbose), _early_workers(request, request.seconds) as workers:
        survey = look(settings)
        names = [*candidates.suitable(survey, request)]
        runner = _runner(workers, request, len(names))
        spent = _stopwatch(0, began_at, runner)
        record = _new_race(request, survey, [Entry(name=x) for x in names], runner, spent())
        parent = as_path(settings.log_folder, "log_folder") / "auto"
        folder = RunFolder.create(parent, survey.name, record.write, settings.uuid)
        task = f"{survey.name} for {duration(request.seconds)}, seed {settings.seed}"
        headline(f"Training auto on {task}, in {folder.name}")
        for line in explaining.findings(record, request.seconds):
            notify("%s", line)
        with folder.locked():
            return _run(folder, record, request, runner, spent)


def goes_on_racing(folder: RunFolder, changes: Mapping[str, Any]) -> bool:
    """Otherwise a run of `auto` is resumed as its winner, like any other."""
    if not Record.file(folder).exists():
        return False
    has_more_time = changes.get("time_budget") is not None or "stop_at_return" in changes
    return has_more_time or Record.read(folder).winner is None


def resume(folder: RunFolder, changes: Mapping[str, Any]) -> Run:
    began_at = clock.now()
    with folder.locked():
        record = Record.read(folder)
        given = record.given | (_task_in(folder) if record.winner else {})
        changes = {k: x for k, x in changes.items() if x is not None or k not in _NEEDED}
        request = Request.stored(given, changes)
        if "time_budget" in changes:
            require_more_time(request.seconds, record.seconds)
        left, verbose = request.seconds - record.seconds, request.settings.verbose
        with verbosity(verbose), _early_workers(request, left) as workers:
            entries = _with_more_time(record, request) if record.winner else record.entries
            runner = _runner(workers, request, len(entries))
            spent = _stopwatch(record.seconds, began_at, runner)
            if record.winner:
                remove(candidate_folder(folder))
                reenter(folder, candidate_folder(folder, record.winner))
                record = _new_race(request, record.survey, entries, runner, spent())
            elif record.round >= len(record.sizes) and "time_budget" in changes:
                record.round = len(record.sizes) - 1  # It was interrupted in the play-off.
                for entry in record.entries:
                    entry.rounds = min(entry.rounds, record.round)
            elif all(each.error for each in entries):
                for entry in entries:
                    entry.error = None
            stored = record.given
            record.given = request.written() | {k: stored[k] for k in stored.keys() & {"verbose"}}
            notify(
                "Resuming auto at %s of %s, in %s",
                *(duration(record.seconds), duration(request.seconds), folder.name),
            )
            folder.tidy()
            return _run(folder, record, request, runner, spent)


def _task_in(folder: RunFolder) -> dict[str, Any]:
    """The winner may have been resumed, or edited, with another one."""
    values = to_plain(read_settings(folder.settings))
    names = [name for name in Settings.names_with(Trait.TASK) if name in values]
    return {name: values[name] for name in names if values[name] not in (None, "train")}


def _with_more_time(record: Record, request: Request) -> list[Entry]:
    """The winner and, if they have the time to catch up with it, new challengers."""
    assert record.winner is not None
    kept = record.entry(record.winner).model_copy(update={"rounds": 0, "is_spent": False})
    kept.error = None
    if request.seconds < 2 * record.seconds:
        return [kept]
    names = candidates.suitable(record.survey, request)
    return [kept, *(Entry(name=name) for name in names if name != kept.name)]


def _new_race(
    request: Request, survey: Survey, entries: list[Entry], runner: Runner, spent: float
) -> Record:
    sizes = ranking.round_sizes(len(entries), runner.size, request.seconds - spent)
    entries, given = entries[: sizes[0]], request.written()
    for entry in (each for each in entries if not each.evaluation_seconds):
        entry.evaluation_seconds = candidates.evaluation_seconds(survey, request.seconds)
    return Record(
        given=given, survey=survey, entries=entries, sizes=sizes, began=spent, seconds=spent
    )


def _stopwatch(earlier: float, began_at: float, runner: Runner) -> Callable[[], float]:
    return lambda: earlier + clock.now() - began_at - runner.compile_seconds


def _most_workers(settings: Settings) -> int:
    return min(cores() // max(settings.num_threads, 1), machine_memory() // _BYTES_FOR_A_WORKER)


@contextmanager
def _early_workers(request: Request, seconds: float) -> Iterator[Workers | None]:
    """A callback has to stay in this process, where its owner can see what it does."""
    settings = request.settings
    count = min(_most_workers(settings), MOST_CANDIDATES)
    is_local = settings.callback or any(map(ready_made_size, [settings.env, settings.eval_env]))
    if is_local or count < 2 or seconds < _FEWEST_SECONDS_FOR_WORKERS:
        yield None
        return
    with closing(Workers(count)) as workers:
        yield workers


def _runner(workers: Workers | None, request: Request, count: int) -> Runner:
    if workers is None:
        return Runner()
    workers.resize(min(count, _most_workers(request.settings)) if count > 1 else 0)
    if count > 1 and (problem := _problem_in_workers(workers, request.settings)):
        notify("The candidates take turns on one core, since a worker failed: %s.", problem)
        workers.resize(0)
    return workers if workers.size else Runner()


def _problem_in_workers(workers: Workers, settings: Settings) -> str | None:
    """This also waits for them to start."""
    results: list[Any] = []
    tasks = [functools.partial(_make_one, settings)] * workers.size
    try:
        cloudpickle.dumps(settings)
    except Exception as error:
        return f"the environment cannot be sent to it ({error})"
    workers.run(tasks, lambda number, report: None, lambda number, result: results.append(result))
    return next((str(each) for each in results if isinstance(each, Lost)), None)


def _make_one(settings: Settings, report: Any) -> None:
    build_envs(settings.env, 1, Recipe.of(settings, settings.env_kwargs)).close()


def _run(
    folder: RunFolder, record: Record, request: Request, runner: Runner, spent: Callable[[], float]
) -> Run:
    """In a folder that the caller has locked."""
    caught: list[int] = []
    facts: dict[str, Any] = {"timesteps": 0, "backend": None}

    def stop(number: int) -> None:
        caught.append(number)
        runner.stop()

    def show(choice: Choice | None, status: str = "running") -> None:
        facts.update(publish(choice.checkpoint, folder, request) if choice else {})
        folder.write_status(status, **facts, seconds=round(spent(), 3))

    with signals.catching(stop):
        with closing(Display(record, spent, request.seconds, request.settings.verbose)) as display:
            race = Race(folder, record, request, runner, spent, display, show)
            race.save()
            show(None)
            race.run()
            ending = race.ending.ending if race.ending else "finished"
            choice = race.winner() if not runner.is_stopping else None
            choice = race.leader() if runner.is_stopping else choice
        if caught or ending == "interrupted":
            show(choice, "interrupted")
            race.save()
            warn("interrupted, and saved. %s", how_to_resume(request.settings, folder))
            number = race.ending and race.ending.signal_number
            raise Interrupted(caught[0] if caught else number or signal.SIGINT, folder.name)
        if choice is None or all(each.error for each in record.entries):
            show(choice or race.leader(), "failed")
            _fail(folder, race, request)
        show(choice, "stopped" if ending == "stopped" else "finished")
        if ending != "stopped":
            _conclude(folder, record, request, choice, facts["timesteps"])
        race.save()
        if record.winner:
            remove(candidate_folder(folder))
    if caught:
        raise Interrupted(caught[0], folder.name)
    evaluation = choice.evaluation if record.winner else None
    return Run(folder.name, facts["timesteps"], spent(), facts["backend"], evaluation)


def _conclude(
    folder: RunFolder, record: Record, request: Request, choice: Choice, steps: int
) -> None:
    lines = explaining.verdict(record, choice.entry, steps, choice.evaluation)
    everything = [*explaining.findings(record, request.seconds), *lines]
    write_text(folder.path / "auto.txt", "".join(f"{line}\n" for line in everything))
    for message in choice.entry.warnings:
        warn("%s", message)
    for line in lines:
        notify("%s", line)
    record.winner, entry = choice.entry.name, record.entry(choice.entry.name)
    entry.latest, entry.best, entry.timesteps = None, choice.evaluation, steps
    entry.warnings = []


def _fail(folder: RunFolder, race: Race, request: Request) -> NoReturn:
    cause = race.failures[0].entry.error if race.failures else "none has a checkpoint."
    has_nothing = not any(candidate_folder(folder).glob("*/*/[!.]*"))
    if has_nothing and not folder.settings.exists() and all(x.is_bad_input for x in race.failures):
        remove(folder.path)
        raise InputError(cause)
    error = TrainingError(f"every candidate has failed: {cause}")
    error.add_note(how_to_resume(request.settings, folder))
    raise error
