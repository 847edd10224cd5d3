"""TensorBoard event files."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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


class TensorBoardLogger:
    """Mirrors some of the tables. If writing fails, training goes on without."""

    def __init__(self, folder: Path, tables: Collection[str], steps: int) -> None:
        """The `tables` must count the same kind of step, of which `steps` are done."""
        self._folder, self._tables = folder, tables
        self._writer: Any = None
        with self._guarded():
            from tensorboard.compat.proto.summary_pb2 import Summary
            from torch.utils.tensorboard import SummaryWriter

            # Event files are read in the order of their names, which tell only whole seconds apart.
            if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
                time.sleep(1 - time.time() % 1)
            # The purge hides what a crashed run logged after its checkpoint.
            self._writer = SummaryWriter(str(folder.absolute()), purge_step=steps + 1)
            self._summary = Summary

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        if self._writer is not None and table in self._tables and (values := tagged(table, row)):
            step = row.get("gradient_steps", row.get("timesteps"))
            scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
            with self._guarded():
                # One event for the row. `add_scalar` would open the file again for each value.
                self._writer.file_writer.add_summary(self._summary(value=scalars), step)

    def flush(self) -> None:
        if self._writer is not None:
            with self._guarded():
                self._writer.flush()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with suppress(Exception):
                writer.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = describe(error)
            warn(f"TensorBoard logging to {self._folder} is off: {reason}. The CSV logs go on.")
            self.close()
