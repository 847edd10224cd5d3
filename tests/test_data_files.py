"""Data as people have it: tables, other libraries' layouts, and arrays in memory."""

import decimal
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from gymnasium import spaces
from pyarrow import parquet

import rollick
from rollick.arrays import VECTOR
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.offline.arrays import MemoryArrays
from rollick.offline.datasets import Source
from rollick.settings.datasets import Columns, InMemory

from helpers import SAMPLES, settings_for

NAMES = {"observations": ["t1", "t2 °C"], "actions": "valve", "rewards": "r", "episodes": "batch"}
LOG = """time,batch,t1,t2 °C,valve,r
08:00,a,0.5,1200.25,-1.5,1
08:01,a,1.5,1201,0.25,2
08:02,a,2.5,1202,0,3
08:03,b,3.5,1203,2,4
08:04,b,4.5,1204,1,5
"""
GERMAN = LOG.replace(",", ";").replace(".", ",")
NOTED = LOG.replace("\n", ",ok\n").replace("r,ok", "r,note")
TABLE = {
    "batch": list("aaabb"),
    "t1": [0.5, 1.5, 2.5, 3.5, 4.5],
    "t2 °C": [1200.25, 1201, 1202, 1203, 1204],
    "valve": [-1.5, 0.25, 0, 2, 1],
    "r": [1, 2, 3, 4, 5],
}


def read(source, names=NAMES, width=2, limit=None, **changes):
    if isinstance(source, str) and "\n" in source:
        source = source.encode()
    if isinstance(source, bytes):
        Path("log.csv").write_bytes(source)
        source = "log.csv"
    layout = ObservationLayout(spaces.Box(-np.inf, np.inf, (width,)))
    opened = Source(InMemory.wrap(source), Columns(**names | changes))
    return opened.read(layout, ActionLayout(spaces.Box(-2, 2, (1,))), limit)


def assert_is_the_log(data):
    """Each episode's last row is only a next observation."""
    assert data.observations[VECTOR].tolist() == [[0.5, 1200.25], [1.5, 1201], [3.5, 1203]]
    assert data.next_observations[VECTOR].tolist() == [[1.5, 1201], [2.5, 1202], [4.5, 1204]]
    assert (data.actions.tolist(), data.rewards.tolist()) == ([[-1.5], [0.25], [2]], [1, 2, 4])
    assert (data.terminated.tolist(), data.ended.tolist()) == ([0, 0, 0], [0, 1, 1])


SAVED = {
    "plain": LOG,
    "bom and crlf": LOG.replace("\n", "\r\n").encode("utf-8-sig"),
    "carriage returns": LOG.replace("\n", "\r").encode(),
    "utf-16 with tabs": LOG.replace(",", "\t").encode("utf-16"),
    "windows-1252": GERMAN.encode("cp1252"),
    "semicolons with points": LOG.replace(",", ";"),
    "blank rows": "\n" + LOG.replace("\n08:03", "\n\n \n,,,,,\n08:03") + ",,,,,\n,,\n\n",
    "titles": "sep=;\nLine 4, March\n\n" + GERMAN,
    "spaces and case": LOG.replace(",", " , ").replace("valve", "Valve"),
    "quoted commas": "\n".join('"' + x.replace(";", '","') + '"' for x in GERMAN.splitlines()),
    "thousands": LOG.replace("1200.25", '"1,200.25"').replace("1201", '"1,201"'),
    "german thousands": GERMAN.replace("1200", "1.200").replace("1201", "1.201"),
    "typography": GERMAN.replace("1200", "1\u202f200").replace("-", "\N{MINUS SIGN}"),
    "exponents": GERMAN.replace(";0,25", ";2,5E-01").replace(";2;", ";+2;"),
    "kinds of space": LOG.replace(",a,", ",lot a,").replace("lot a", "lot\xa0a", 1),
    "a nul in a note": LOG.replace("08:01", "08:01\0"),
    "a note of two lines": LOG.replace("08:01", '"late,\nagain"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(name):
    assert_is_the_log(read(SAVED[name]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("1202", ""), "row 4 of t2 °C is empty"),
        (LOG.replace(",4\n", ",n/a\n"), "row 5 of r has 'n/a', which is not a number"),
        (LOG.replace("3.5", "NaN"), "row 5 of t1 has nan"),
        (LOG.replace("0.25", "9"), "row 3 of valve has 9, outside"),
        (LOG.replace("3,b", "3,"), "row 5 of batch is empty"),
        (LOG.replace("a,2.5,1202,0,3", ",,,,"), "row 4 of (batch|r|valve) is empty"),
        ("Title\n" + LOG.replace("\n08:03,b,3.5", "\n\n,,\n,,,,,\n08:03,b,x"), "row 9 of t1 has"),
        (LOG.replace("2.5", "2,5"), "row 4 has 7 cells, but the header has 6"),
        (LOG[:-6], "row 6 has 4 cells"),
        (GERMAN.replace("2,5", "2.5"), "row 4 of t1 has '2.5', .* decimal mark is ','"),
        (LOG.replace("valve", "valves"), "no column valve, .* Did you mean valves"),
        (LOG.replace("time", "t1"), "2 columns called t1"),
        (LOG.splitlines(True)[0], "names, but no rows"),
        (NOTED.replace("3,ok", '3,"see log'), "row 4 of note opens a quote"),
        (NOTED.replace("1,ok", '1,"a').replace("4,ok", '4,"b'), "row 2 of note opens a quote"),
    ],
)
def test_what_is_wrong_is_named_with_the_row_that_a_spreadsheet_shows(text, message):
    with pytest.raises(rollick.InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("mark", "name", "other"), [(",", "comma", "point"), (".", "point", "comma")]
)
def test_a_mark_that_may_group_thousands_is_not_guessed(mark, name, other):
    text = f"obs;action;reward\n1{mark}250;0;1\n2{mark}500;1;1\n"
    with pytest.raises(rollick.InputError, match=r"row 2 of obs has 1.250, .*columns\.decimal"):
        read(text, {}, 1)
    assert read(text, {}, 1, decimal=name).observations[VECTOR].item() == 1.25
    assert read(text, {}, 1, decimal=other).observations[VECTOR].item() == 1250


def test_a_row_of_totals_is_not_taken_for_a_step():
    text = "obs,action\n" + "1.5,0.1\n" * 10
    assert read(text + "99,0.1\n", {}, 1).size == 10
    with pytest.raises(rollick.InputError, match=r"row 12 of .* Remove the row of totals"):
        read(text + "15,1\n", {}, 1)


def test_a_tables_usual_names_may_have_any_case():
    columns = {"EPISODE": list("aabb"), "Obs": [1, 2, 3, 4], "Action": [0, 0, 0, 0]}
    columns |= {"Next Obs": [2, 3, 4, 5], "Reward": [5, 6, 7, 8], "Terminal": [0, 0, 0, 1]}
    frame = pd.DataFrame(columns | {"Timeout": [1, 0, 0, 0]})
    frame.to_parquet("log.parquet")
    for source in (frame, frame.to_csv(), "log.parquet"):
        data = read(source, {}, 1)
        assert data.rewards.tolist() == [5, 6, 7, 8]
        assert (data.terminated.tolist(), data.ended.tolist()) == ([0, 0, 0, 1], [1, 1, 0, 1])
    with pytest.raises(rollick.InputError, match="row 1 of Action has 9"):
        read(frame.assign(Action=[0, 9, 0, 0]), {}, 1)


@pytest.mark.parametrize("names", [{}, {"observations": "t1"}, {"actions": "valve"}])
def test_a_missing_array_is_answered_with_the_files_own_names(names):
    with pytest.raises(rollick.InputError, match=r"are: batch, r, t1, t2 °C, time, valve\. "):
        read(LOG, names, 1)


def test_rows_keep_their_numbers_across_blocks(monkeypatch):
    monkeypatch.setattr("rollick.offline.csv_file._BLOCK_BYTES", 64)
    with pytest.raises(rollick.InputError, match="row 202 of obs has 'off'"):
        read("obs,action\n" + "1,0\n\n,\n,,\n" * 50 + "off,0\n", {}, 1)


def test_flags_and_successors_can_have_columns(capsys):
    text = "x,u,y,fell,cut\n1,0,2,FALSE,0\n2,0,3,TRUE,0\n5,0,6,False,1\n6,0,7,false,0\n"
    names = {"observations": "x", "actions": "u", "next_observations": "y"}
    data = read(text, names, 1, terminals="fell", timeouts="cut")
    assert data.next_observations[VECTOR].ravel().tolist() == [2, 3, 6, 7]
    assert (data.terminated.tolist(), data.ended.tolist()) == ([0, 1, 0, 0], [0, 1, 1, 1])
    assert data.rewards.tolist() == [0] * 4
    assert not capsys.readouterr().err


def test_every_episode_can_be_said_to_terminate():
    data = read(LOG, terminals=True)
    assert (data.rewards.tolist(), data.terminated.tolist()) == ([1, 2, 3, 4, 5], [0, 0, 1, 0, 1])


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"batch": list("aabba")}, "row 4 of batch returns to an earlier episode"),
        ({"batch": list("Aaabb")}, "row 0 of batch is an episode of only that row"),
        ({"r": [0, 0, 1, 0, 1]}, "only rewards are in its episodes' last rows"),
        ({"done": [0, 0, 1, 0, 1]}, "done may mark time limits too"),
    ],
)
def test_likely_misreadings_get_a_warning(changes, warning, capsys):
    read(TABLE | changes)
    assert warning in capsys.readouterr().err


def test_a_table_whose_episodes_nothing_marks_gets_a_notice(capsys):
    assert read(LOG, episodes=None).size == 4
    assert "Nothing marks the dataset's episodes" in capsys.readouterr().err


def test_an_action_among_the_observations_gets_a_warning(capsys):
    read(LOG, observations=["t1", "valve"])
    assert "valve is both an observation and an action" in capsys.readouterr().err


def test_masked_values_and_repeated_columns_in_memory_are_refused():
    with pytest.raises(rollick.InputError, match="row 1 of r is empty"):
        read(TABLE | {"r": np.ma.masked_equal([1, -999, 3, 4, 5], -999)})
    frame = pd.DataFrame(TABLE)
    with pytest.raises(rollick.InputError, match="2 columns called t1"):
        read(pd.concat([frame, frame["t1"]], axis=1), width=3)


def test_parquet_and_memory_read_like_the_csv():
    typed = {
        "batch": pa.array(TABLE["batch"]).dictionary_encode(),
        "t1": [decimal.Decimal(str(each)) for each in TABLE["t1"]],
        "valve": [f" {each} " for each in TABLE["valve"]],
        "both": np.column_stack([TABLE["t1"], TABLE["t2 °C"]]).tolist(),
    }
    parquet.write_table(pa.table(TABLE | typed), "log.parquet", row_group_size=2)
    tensors = TABLE | {"t1": torch.tensor(TABLE["t1"], requires_grad=True)}
    for source in ("log.parquet", TABLE, tensors, pd.DataFrame(TABLE)):
        assert_is_the_log(read(source))
    for source in ("log.parquet", pd.DataFrame(TABLE | {"both": typed["both"]})):
        assert_is_the_log(read(source, observations="both"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t1": [0, 1, None, 3, 4]}, "row 2 of t1 (is empty|has nan)"),
        ({"r": ["1", "2", "3", "off", "5"]}, "row 3 of r has 'off'"),
        ({"batch": ["a", None, "a", "b", "b"]}, "row 1 of batch is empty"),
        ({"batch": ["a", "", "a", "b", "b"]}, "row 1 of batch is empty"),
        ({"t1": [[0], [1], [2, 2], [3], [4]]}, "row 2 of t1 has .*, but the first has"),
    ],
)
def test_gaps_and_text_in_parquet_and_memory_are_named(changes, message):
    parquet.write_table(pa.table(TABLE | changes), "log.parquet")
    for source in ("log.parquet", TABLE | changes, pd.DataFrame(TABLE | changes)):
        with pytest.raises(rollick.InputError, match=message):
            read(source)


def steps():
    observations = np.column_stack([TABLE["t1"], TABLE["t2 °C"]])
    return observations, np.array(TABLE["valve"])[:, None], np.array(TABLE["r"])


def test_d4rls_hdf5():
    with h5py.File("log.hdf5", "w") as file:
        file["observations"], file["actions"], file["rewards"] = steps()
        file["terminals"], file["timeouts"] = np.zeros(5, bool), np.arange(5) == 2
        file["infos/qpos"], file["metadata/algorithm"] = np.zeros(7), "SAC"
    assert_is_the_log(read("log.hdf5", {}))
    Path("other").write_bytes(np.ones(5).tobytes())
    with h5py.File("log.hdf5", "a") as file:
        del file["rewards"]
        file.create_dataset("rewards", (5,), float, external=[("other", 0, 40)])
    with pytest.raises(rollick.InputError, match="in other files"):
        read("log.hdf5", {})


def test_the_groups_of_an_open_hdf5_file_are_an_observations_parts():
    with h5py.File("log.hdf5", "w") as file:
        file["observations/goal"], file["actions"] = [[1.0], [2.0]], [3.0, 4.0]
        assert MemoryArrays(file)["observations/goal"].tolist() == [[1], [2]]


def test_stable_baselines_expert_data():
    arrays = dict(zip(("obs", "actions", "rewards"), steps(), strict=True))
    np.savez("expert.npz", **arrays, episode_starts=[1, 0, 0, 1, 0], episode_returns=[6, 9])
    assert_is_the_log(read("expert.npz", {}))
    assert_is_the_log(read("expert.npz", {}, limit=3))
    # An episode that was shorter than the environment's limit must have terminated.
    assert read("expert.npz", {}, limit=4).terminated.tolist() == [0, 0, 1, 0]


@pytest.mark.skipif(not (SAMPLES / "datasets").exists(), reason="it needs the samples")
def test_the_published_expert_pendulum():
    data = read(str(SAMPLES / "datasets/expert_pendulum.npz"), {}, 3, 200)
    assert (data.size, data.ended.sum(), data.terminated.sum()) == (19_900, 100, 0)


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def test_the_imitation_librarys_layout():
    observations, actions, rewards = steps()
    arrays = {"obs": observations, "acts": actions[[0, 1, 3]], "rews": rewards[[0, 1, 3]]}
    arrays |= {"indices": [2], "terminal": [False, False], "infos": np.array([Bomb()] * 3)}
    np.savez("rollouts.npz", **arrays)
    assert_is_the_log(read("rollouts.npz", {}))
    assert not Path("exploded").exists()
    assert read(arrays | {"terminal": [True, False]}, {}).terminated.tolist() == [0, 1, 0]
    for changes, message in ({"indices": [3]}, "must be whole"), ({"indices": [1, 2]}, "needs 3"):
        with pytest.raises(rollick.InputError, match=message):
            read(arrays | changes, {})


def test_files_of_other_kinds_and_damaged_ones_are_named():
    with zipfile.ZipFile("log.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "")
    parquet.write_table(pa.table(TABLE), "log.parquet")
    with h5py.File("log.h5", "w") as file:
        file["actions"] = np.zeros(500)
    for path in map(Path, ("log.parquet", "log.h5")):
        path.write_bytes(path.read_bytes()[:-99])
    messages = {"log.xlsx": "Save the sheet as CSV", "log.parquet": "cut off", "log.h5": "cut off"}
    for source, message in (messages | {bytes(range(1, 200)) + bytes(9): "not a CSV"}).items():
        with pytest.raises(rollick.InputError, match=message):
            read(source)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"observation": "t1"}, "Did you mean observations"),
        ({"actions": [True]}, "write it in quotes"),
        ({"observations": "a,b", "next_observations": "c"}, "has 1 columns, and observations 2"),
    ],
)
def test_wrong_names_of_columns_are_refused_with_the_settings(columns, message):
    with pytest.raises(rollick.InputError, match=message):
        settings_for("iql", pretrain_buffer="log.csv", pretrain={"columns": columns})
