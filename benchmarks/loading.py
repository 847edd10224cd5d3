"""The time and the memory that a log takes to load, at one and at ten million rows."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from stopwatch import measure_process

ROWS, EPISODE_LENGTH = (1000, 1_000_000, 10_000_000), 1000
READINGS = ["t1", "t2", "t3", "t4"]
LOAD = f"""
import sys
from rollick.api.logged import inspect_data
from rollick.runs.settings import requested_settings
columns = dict(observations={READINGS}, actions="valve", rewards="r", episodes="batch")
given = dict(pretrain_buffer=sys.argv[1], pretrain=dict(columns=columns), verbose=0)
_, layouts, source = inspect_data(requested_settings("iql", None, None, given))
assert source.read(*layouts).size == int(sys.argv[2])
"""


def write_log(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    columns = {name: random.normal(size=rows).round(5) for name in (*READINGS, "valve", "r")}
    columns["batch"] = np.arange(rows) // EPISODE_LENGTH
    if path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(pa.table(columns), path)


def main() -> None:
    print("| Format | Rows | File, MiB | Seconds | Peak memory, MiB |\n|---|---|---|---|---|")
    for suffix in (".csv", ".parquet", ".npz"):
        for rows in ROWS:
            with tempfile.TemporaryDirectory() as folder:
                write_log(path := Path(folder, f"log{suffix}"), rows)
                kept = rows - rows // EPISODE_LENGTH
                seconds, peak = measure_process([sys.executable, "-c", LOAD, str(path), str(kept)])
                size = path.stat().st_size / 2**20
            print(
                f"| {suffix} | {rows:,} | {size:,.0f} | {seconds:.1f} | {peak:,.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
