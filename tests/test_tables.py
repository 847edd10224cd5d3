"""Tables that a spreadsheet or an editor has saved: reading them, and going on with them."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.loggers.csv import Table
from rollick.loggers.csv_reader import read_csv

from helpers import At, assert_same_run, train

HEADER = "timesteps,env,return,success"
ROWS = ["8,0,4.5,", "8,1,-1204.25,1", "1024,0,1.234,0"]
CLEAN = "".join(f"{line}\n" for line in (HEADER, *ROWS))
LOG = Path("episodes.csv")
OLD = Path("episodes.old-1.csv")


def saved(content):
    LOG.write_bytes(content if isinstance(content, bytes) else content.encode())
    return LOG


def go_on(rows, clock, *more):
    with closing(Table(LOG, rows, clock)) as table:
        for row in more:
            table.add(row)
    return LOG.read_text()


SAVED_AGAIN = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": f'{HEADER}\n8,0,"4,5",\n8,1,"-1204,25",1\n1024,0,"1,234",0\n',
    "thousands points": "timesteps;env;return;success\n8;0;4,5;\n8;1;-1.204,25;1\n1.024;0;1,234;0",
    "thousands commas": f'{HEADER}\n8,0,4.5,\n8,1,"-1,204.25",1\n"1,024",0,1.234,0\n',
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "padding": CLEAN.replace(",", " , "),
    "quoted cells": "".join(f'"{line}"\n' for line in CLEAN.split()).replace(",", '","'),
    "quoted lines": "".join(f'"{line}"\n' for line in CLEAN.split()),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,,\n\n"),
    "sorted with the header": "\n".join([*ROWS[::-1], HEADER]),
}


@pytest.mark.parametrize("kind", SAVED_AGAIN)
def test_a_table_saved_again_reads_and_goes_on_like_a_clean_one(kind, capsys):
    numbers = read_csv(saved(SAVED_AGAIN[kind])).ordered_numbers()
    np.testing.assert_array_equal(
        [*numbers.values()], [[8, 8, 1024], [0, 1, 0], [4.5, -1204.25, 1.234], [np.nan, 1, 0]]
    )
    assert go_on(3, 1024) == CLEAN
    assert not capsys.readouterr().err and not OLD.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timesteps;return\n8;4\n9;1,234\n", "line 3 is left out: return is 1,234, which may mean"),
        ("timesteps;return\n8;4\n9;1.234\n", "line 3 is left out: return is 1.234, which may mean"),
        (f"{CLEAN}2048,0,4,5,1\n", "line 5 is left out: the header has 4 cells, and this row 5"),
        (f"{CLEAN}2048,4.5\n", "line 5 is left out: the header has 4 cells, and this row 2"),
        (f"{CLEAN}\nMean,,-399,\n", "line 6 is left out: timesteps is 'Mean', which is no number"),
        (f"{CLEAN}#REF!,0,1,1\n", "line 5 is left out: timesteps is '#REF!'"),
        (f"{CLEAN}2048,0,1,WAHR\n", "line 5 is left out: success is 'WAHR'"),
        ("\n".join(ROWS), "line 1: there is no header with timesteps"),
        ("timesteps,return,Return\n8,1,2\n", "line 1: 2 columns are named return"),
    ],
)
def test_what_cannot_be_read_is_named_and_kept(text, message, capsys):
    saved(text)
    went_on = go_on(3, 4096, {"timesteps": 5000, "return": 7})
    assert f"episodes.csv, {message}" in capsys.readouterr().err
    assert OLD.read_text() == text and went_on.splitlines()[-1].startswith("5000,")


def test_a_users_columns_stay_and_titles_are_set_aside():
    text = 'My run\nTimesteps,4096\n\nReturn,Note,Timesteps\n2,"so, so",9\n1,,8\n'
    saved(text)
    assert go_on(2, 9, {"timesteps": 10, "return": 3}) == (
        'return,Note,timesteps\n1,,8\n2,"so, so",9\n3,,10\n'
    )
    assert OLD.read_text() == text


def test_rows_after_the_checkpoint_go_by_their_step_even_where_others_are_missing(capsys):
    saved(f"{CLEAN}2048,0,1.0,\n20")
    assert go_on(3, 1024) == CLEAN and not capsys.readouterr().err
    saved(CLEAN.replace(f"{ROWS[0]}\n", "") + "2048,0,1.0,\n")
    assert go_on(3, 1024).split() == [HEADER, *ROWS[1:]]
    assert "has 2 rows up to the checkpoint, which counted 3" in capsys.readouterr().err


def test_a_row_that_was_pasted_twice_pushes_out_no_other(capsys):
    saved(text := f"{CLEAN}{ROWS[0]}\n")
    assert go_on(3, 1024) == CLEAN and OLD.read_text() == text
    assert "line 5 is left out: it repeats line 2" in capsys.readouterr().err


def test_episodes_that_are_alike_all_stay(capsys):
    text = "timesteps,return\n8,4\n8,4\n16,4\n"
    saved(text.replace(",", ";"))
    assert go_on(3, 16) == text and not capsys.readouterr().err
    saved(f"{text}16,4\n")
    assert go_on(3, 16) == text


@pytest.mark.parametrize(
    ("text", "last_step"),
    [
        (f"{CLEAN}1040,1,-1198.516,1\n", np.inf),
        (f"{CLEAN}347,,-399.5,\n", np.inf),
        (f"{CLEAN}5000,0,1,1\n", 4096),
        (f"{CLEAN}5000,0,1,1\n".replace(",", ";"), np.inf),
    ],
    ids=["total", "average", "after the end", "edited"],
)
def test_rows_that_the_run_may_not_have_written_leave_a_copy(text, last_step):
    Table(saved(text), 3, 1024, last_step).close()
    assert (LOG.read_text(), OLD.read_text()) == (CLEAN, text)


def test_empty_cells_at_a_rows_end_may_be_left_out():
    saved(f"{HEADER}\n8,0,4.5\n9,0,1\n9,1,2,1")
    assert go_on(3, 9) == f"{HEADER}\n8,0,4.5,\n9,0,1,\n9,1,2,1\n"


def test_text_among_a_metrics_numbers_is_named_and_keeps_its_row():
    sheet = read_csv(saved("timesteps,loss,note\n1,2,a\n2,(3),b\n3,4,5\n"))
    assert sheet.strays == ["episodes.csv, line 3: loss is '(3)', which is no number."]
    assert len(sheet.rows) == 3 and [*sheet.numbers] == ["timesteps", "loss"]


def test_rows_may_gain_and_lack_columns():
    rows = {"timesteps": 1, "seconds": 2}, {"timesteps": 3, "loss": 4}
    assert go_on(0, 0, *rows) == "timesteps,seconds,loss\n1,2,\n3,,4\n"
    assert (
        go_on(2, 3, {"timesteps": 5, "KL": 6}) == "timesteps,seconds,loss,KL\n1,2,,\n3,,4,\n5,,,6\n"
    )


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_linked_table_becomes_the_runs_own(link):
    Path("elsewhere.csv").write_text(CLEAN)
    link("elsewhere.csv", LOG)
    assert go_on(3, 1024, {"timesteps": 2000}) == f"{CLEAN}2000,,,\n"
    assert Path("elsewhere.csv").read_text() == CLEAN


def test_a_crashed_run_resumes_exactly_from_tables_that_were_sorted_in_german():
    options = {"n_envs": 3, "save_freq": 200}
    with pytest.raises(ZeroDivisionError):
        train("ppo", "CartPole-v1", 600, callback=At(350, lambda training: 1 / 0), **options)
    path = Path("logs/ppo/CartPole-v1_1")
    for file in (path / "episodes.csv", path / "metrics.csv"):
        header, *rows = file.read_text().replace(",", ";").replace(".", ",").splitlines()
        file.write_text("\r\n".join([header, *sorted(rows, key=lambda row: row[::-1])]))
    rollick.resume(path)
    assert_same_run(train("ppo", "CartPole-v1", 600, **options).path, path)
