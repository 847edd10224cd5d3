"""TensorBoard event files."""

import itertools
import os
import socket
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from rollick.errors import describe
from rollick.notices import warn


def unused_name(parent: Path, name: str) -> str:
    """Runs from two log folders can have one name, and TensorBoard would show only the later."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if not os.path.lexists(parent / each))


def tagged(table: str, row: Mapping[str, Any]) -> dict[str, float]:
    """A row's values under the names that charts give them. Single episodes are not charted."""
    group = {"metrics": "train", "evaluations": "eval", "pretraining": "pretrain"}.get(table)
    return {
        f"{group}/{name}": value
        for name, value in row.items()
        if group and value is not None and name not in ("timesteps", "gradient_steps")
    }


class Board:
    """Mirrors some of the tables. If writing fails, training goes on without."""

    def __init__(self, folder: Path, tables: Collection[str], steps: int) -> None:
        """The `tables` must count the same kind of step, of which `steps` are done."""
        self._folder, self._tables = folder, tables
        self._file: IO[bytes] | None = None
        try:
            from tensorboard.compat.proto.event_pb2 import Event, SessionLog
            from tensorboard.summary.writer.record_writer import RecordWriter

            folder.mkdir(parents=True, exist_ok=True)
            name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}"
            self._file = (folder / name).open("xb")
            self._records, self._event = RecordWriter(self._file), Event
            self._write(Event(file_version="brain.Event:2"))
            # This tells TensorBoard to hide what a crashed run logged after its checkpoint.
            self._write(Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START)))
        except Exception as error:
            self._give_up(error)

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        if self._file is None or table not in self._tables or not (values := tagged(table, row)):
            return
        event = self._event(step=row.get("gradient_steps", row.get("timesteps")))
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        try:
            self._write(event)
        except OSError as error:
            self._give_up(error)

    def flush(self) -> None:
        try:
            if self._file is not None:
                self._file.flush()
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        self._file = None

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())

    def _give_up(self, error: Exception) -> None:
        warn(
            f"TensorBoard logging to {self._folder} is off: {describe(error)}. The CSV logs go on."
        )
        self.close()
