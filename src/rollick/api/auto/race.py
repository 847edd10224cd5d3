"""The rounds of a race, and the choice of the policy that wins it."""

import csv
import functools
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.api.auto import explaining, ranking
from rollick.api.auto.candidates import settings_of, why_no_race
from rollick.api.auto.display import Display
from rollick.api.auto.record import Entry, Record
from rollick.api.auto.request import Request
from rollick.api.auto.runners import Lost, Runner
from rollick.api.auto.turns import Outcome, Progress, evaluate_checkpoint, run_of, take_turn
from rollick.capacity import cores
from rollick.notices import warn
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.runs.storage import writing
from rollick.settings.base import Settings
from rollick.training.evaluation import Evaluation
from rollick.training.loop import RESUMABLE_BEST

_PLAY_OFF, _LONGEST_PLAY_OFF, _GRACE = 0.04, 60.0, 0.04
"""The play-off's share of the budget, its limit in seconds, and the share that it may overrun."""
_MIN_TURN_SECONDS = 0.1
_SECONDS_BETWEEN_RECORDS = 10


class _Stopped(Exception):  # noqa: N818
    """A signal has come during the play-off."""


class Choice(NamedTuple):
    entry: Entry
    checkpoint: Path
    evaluation: Evaluation | None


def candidate_folder(folder: RunFolder, name: str = "") -> Path:
    """It is hidden, so that reports and sweeps pass over it."""
    return folder.path.absolute() / ".candidates" / name


class Race:
    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        request: Request,
        runner: Runner,
        spent: Callable[[], float],
        display: Display,
        show: Callable[[Choice | None], None],
    ) -> None:
        """`show` is given the leader now and then, to publish while the race goes on."""
        self._show = show
        self._folder, self._record, self._request = folder, record, request
        self._runner, self._spent, self._display = runner, spent, display
        self._recorded_at = spent()
        self.ending: Outcome | None = None
        """Of the turn that has ended the race before its time."""
        self.failures: list[Outcome] = []

    def run(self) -> None:
        record = self._record
        while record.round < len(record.sizes) and not self._runner.is_stopping:
            if not (field := self._field()):
                return
            self._hold_round([x for x in field if x.rounds <= record.round and not x.is_spent])
            if self._runner.is_stopping:
                return
            # If all of them have failed, the best of the others take their place.
            if sound := [each for each in field if record.entry(each.name).error is None]:
                record.round += 1
                for each in sound:
                    record.entry(each.name).rounds = record.round
                if record.round < len(record.sizes):
                    self._show(self.leader())
            record.field = []
            self.save()

    def leader(self) -> Choice | None:
        """The best so far, as it stands."""
        entries = ranking.ranked(self._record.entries, self._record.survey)
        if self.ending is not None and self.ending.ending == "solved":
            entries = [self.ending.entry]
        return next((choice for each in entries for choice in self._choices(each)), None)

    def winner(self) -> Choice | None:
        """Of the finalists' last and best policies, and any other that has scored higher."""
        record = self._record
        finalists = [x for x in ranking.ranked(record.entries, record.survey) if x.rounds]
        finalists = [each for each in finalists if each.rounds == finalists[0].rounds]
        by_entry = [found for each in finalists if (found := self._choices(each))]
        highest = max((x.best.mean_return for x in finalists if x.best), default=-math.inf)
        for each in record.entries:
            if each.best and each.best.mean_return > highest and (found := self._choices(each)):
                by_entry.append(found[-1:])
        if played := self._play_off([choice for found in by_entry for choice in found]):
            return played[ranking.best_of([x.evaluation for x in played if x.evaluation])]
        own = [_by_its_own_evaluations(found) for found in by_entry]
        if judged := [each for each in own if each.evaluation]:
            means = [each.evaluation.mean_return for each in judged if each.evaluation]
            return judged[means.index(max(means))]
        return next(iter(own), None)

    def save(self) -> None:
        self._recorded_at = self._record.seconds = self._spent()
        self._record.write(self._folder)

    def _field(self) -> list[Entry]:
        record = self._record
        if not record.field:
            entries, places = record.entries, record.sizes[record.round]
            best = ranking.survivors(entries, record.survey, places) if record.round else entries
            record.field = [x.name for x in best if x.error is None][:places]
            if record.round and record.field:
                self._display.say(explaining.standings(record, self._spent()))
        return [each for each in map(record.entry, record.field) if each.error is None]

    def _hold_round(self, entries: list[Entry]) -> None:
        if not entries:
            return
        record, runner, budget = self._record, self._runner, self._request.seconds
        racing = budget - record.began - self._play_off_seconds()
        ends = [record.began + racing * each for each in ranking.round_ends(len(record.sizes))]
        seconds = (ends[record.round] - self._spent()) / math.ceil(len(entries) / runner.size)
        later = sum(
            (ends[each] - ends[each - 1]) / math.ceil(record.sizes[each] / runner.size)
            for each in range(record.round + 1, len(ends))
        )
        turn = max(seconds, _MIN_TURN_SECONDS), later and max(later, _MIN_TURN_SECONDS)
        tasks = [functools.partial(take_turn, x, self._settings(x), *turn) for x in entries]
        runner.run(
            tasks,
            lambda number, progress: self._on_progress(entries[number].name, progress),
            lambda number, outcome: self._on_outcome(entries[number], outcome),
        )

    def _settings(self, entry: Entry) -> Settings:
        own: dict[str, Any] = {"uuid": False, "verbose": 0}
        own["log_folder"] = str(candidate_folder(self._folder, entry.name))
        if self._runner.size > 1 and self._request.settings.num_threads < 1:
            own["num_threads"] = max(1, cores() // min(self._runner.size, self._record.sizes[-1]))
        if (root := self._request.settings.tensorboard_log) is not None:
            own["tensorboard_log"] = str(Path(root, "auto", self._folder.path.name, entry.name))
        return settings_of(entry.name, self._record.survey, self._request).model_copy(update=own)

    def _on_progress(self, name: str, progress: Progress) -> None:
        if not progress.is_saved:
            self._display.update(name, progress)
        elif name == self._record.field[0]:
            self._show(next(iter(self._choices(self._record.entry(name))), None))
        if progress.is_evaluation:
            with writing(path := self._folder.path / "candidates.csv"):
                _append(path, [round(self._spent(), 2), name, *progress[:2]])
        if self._spent() >= self._recorded_at + _SECONDS_BETWEEN_RECORDS:
            self.save()

    def _on_outcome(self, entry: Entry, outcome: Outcome | Lost) -> None:
        if isinstance(outcome, Lost):
            error = None if self._runner.is_stopping else f"{outcome}."
            lost = entry.model_copy(update={"error": error})
            outcome = Outcome(lost, "failed" if error else "interrupted")
        record, entry = self._record, outcome.entry
        record.entries = [entry if each.name == entry.name else each for each in record.entries]
        if outcome.ending in ("paused", "finished", "solved"):
            entry.rounds = record.round + 1
        if outcome.ending in ("solved", "stopped", "interrupted"):
            self.ending = self.ending or outcome
            self._runner.stop()
        elif outcome.ending == "failed":
            self.failures.append(outcome)
            if any(each.error is None for each in record.entries):
                warn("the candidate %s has failed, and is left out: %s", entry.name, entry.error)
        self._display.update(entry.name, None)
        self.save()

    def _choices(self, entry: Entry) -> list[Choice]:
        """Its last policy unless it has failed, and then any earlier one that was better."""
        if (run := run_of(candidate_folder(self._folder, entry.name))) is None:
            return []
        last = Choice(entry, run.checkpoint("last"), entry.latest)
        best = Choice(entry, run.checkpoint(RESUMABLE_BEST), entry.best)
        has_other = best.checkpoint.exists() and (entry.error or _step(best) != _step(last))
        return [last] * (entry.error is None) + [best] * bool(has_other)

    def _raise_if_stopping(self, number: int, progress: Progress) -> None:
        if self._runner.is_stopping:
            raise _Stopped

    def _play_off_seconds(self) -> float:
        is_evaluated = self._settings(self._record.entries[0]).eval_freq > 0
        if why_no_race(self._record.survey, self._request.seconds) or not is_evaluated:
            return 0
        return min(_PLAY_OFF * self._request.seconds, _LONGEST_PLAY_OFF)

    def _play_off(self, choices: list[Choice]) -> list[Choice]:
        """Each with a longer evaluation on the same new episodes, if there is time for that."""
        runner, budget = self._runner, self._request.seconds
        if len(choices) < 2 or not self._play_off_seconds():
            return []
        left, waves = budget - self._spent(), math.ceil(len(choices) / runner.size)
        if waves * max(each.entry.evaluation_seconds for each in choices) > left + _GRACE * budget:
            return []
        seconds = min(left, self._play_off_seconds()) / waves
        results: dict[int, Evaluation | Lost | None] = {}
        tasks = [
            functools.partial(
                evaluate_checkpoint, self._settings(each.entry), each.checkpoint, seconds
            )
            for each in choices
        ]
        with suppress(_Stopped):
            runner.run(tasks, self._raise_if_stopping, results.__setitem__)
        return [
            choice._replace(evaluation=result)
            for number, choice in enumerate(choices)
            if isinstance(result := results.get(number), Evaluation)
        ]


def _step(choice: Choice) -> int:
    return checkpoint.read_values(choice.checkpoint, "training")["collector"]["timesteps"]


def _by_its_own_evaluations(choices: list[Choice]) -> Choice:
    last, best = choices[0], choices[-1]
    if last.evaluation and best.evaluation:
        return best if ranking.is_clearly_better(best.evaluation, last.evaluation) else last
    return last


def _append(path: Path, row: list[object]) -> None:
    if path.is_symlink():
        path.unlink()
    header = [] if path.exists() else [["seconds", "candidate", "timesteps", "mean_return"]]
    with path.open("a", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([*header, row])
