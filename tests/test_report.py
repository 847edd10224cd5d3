"""Reports: their statistics, what they read, and the page in a real browser."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rollick
from rollick.cli.main import main
from rollick.studies.report import charts, statistics
from rollick.studies.report.comparison import grouped, score_table
from rollick.studies.report.runs import RunLogs, read_runs

from helpers import At, finish, launch, table, train
from probes import Counter

# Runs by tasks. The expected figures are rliable 1.2.0's, with 50,000 resamples for the mean and
# 2,000 for the probability.
SCORES = np.array(
    [
        [0.1, 0.9, 0.4],
        [0.3, 0.7, 0.5],
        [0.2, 1.4, 0.5],
        [0.6, 0.8, 0.0],
        [0.4, 1.0, 0.3],
        [0.25, 0.75, 0.65],
    ]
)
OTHERS = np.array(
    [
        [0.2, 0.6, 0.5],
        [0.1, 0.9, 0.2],
        [0.0, 0.5, 0.1],
        [0.3, 0.7, 0.6],
        [0.5, 0.3, 0.35],
        [0.15, 0.85, 0.05],
    ]
)
NASTY = "=1+1<script>document.title='hit'</script>|$x^$"


def report(capfd, *words):
    capfd.readouterr()
    status = main(["report", *words, "--json"])
    output, errors = capfd.readouterr()
    return json.loads(output) if status == 0 else (status, errors)


def zoo_run(folder, env="CartPole-v1", algo="ppo"):
    (folder / env).mkdir(parents=True)
    for index, (start, rows) in enumerate([(100, "10,10,1.0\n30,30,4.0\n"), (101, "20,20,1.5\n")]):
        header = json.dumps({"t_start": start, "env_id": env})
        (folder / f"{index}.monitor.csv").write_text(f"#{header}\nr,l,t\n{rows}", newline="\r\n")
    np.savez(folder / "evaluations.npz", timesteps=[30, 60], results=[[1, 3], [40, 50]])
    pairs = f"- - - algo\n    - {json.dumps(algo)}\n  - - seed\n    - 7\n"
    (folder / env / "args.yml").write_text(
        f"!!python/object/apply:collections.OrderedDict\n{pairs}"
    )


def test_the_statistics_are_rliables():
    mean = statistics.interquartile_mean(list(SCORES.T))
    assert mean.value == pytest.approx(0.51) and mean[1:] == pytest.approx([0.42, 0.595], abs=0.012)
    chance = statistics.probability_of_improvement(list(SCORES.T), list(OTHERS.T))
    assert chance.value == pytest.approx(0.69907407) and chance[1:] == pytest.approx(
        [0.5185, 0.8611], abs=0.025
    )


def test_the_zoos_logs_are_merged_in_time():
    zoo_run(Path("old/ppo/CartPole-v1_1"))
    ((run,), problems) = read_runs([Path("old")])
    assert (run.algo, run.env, run.settings["seed"], problems) == ("zoo ppo", "CartPole-v1", 7, [])
    assert run.episodes["timesteps"].tolist() == [10, 30, 60]
    assert (run.clock[1].tolist(), run.final(), run.steps_per_second) == ([0, 1, 2.5, 4], 45, 15)
    (run.path / "evaluations.npz").unlink()
    assert read_runs([Path("old")])[0][0].final() == 20
    np.savez(run.path / "evaluations.npz", timesteps=np.array([{}]))
    with pytest.raises(Exception, match="allow_pickle"):
        read_runs([Path("old")])


def test_runs_are_grouped_by_what_differs_and_odd_ones_do_no_harm(capfd):
    evaluated = {"eval_freq": 32, "eval_episodes": 1}
    runs = [
        train("ppo", "CartPole-v1", 64, seed=seed, gamma=gamma, **evaluated)
        for gamma in (0.9, 0.8)
        for seed in (0, 1)
    ]
    crashed = train("a2c", "CartPole-v1", 999, callback=At(60)).path
    with (crashed / "episodes.csv").open("a") as file:
        file.write("61,0")
    train("dqn", "CartPole-v1", 0)
    (train("sac", "CartPole-v1", 0).path / "settings.yaml").write_text("format_version: 9")
    zoo_run(Path("old/ppo/CartPole-v1_1"))

    result = report(capfd, "logs", "logs/ppo", "old", "-o", "out/all.html")
    rows = {row["method"]: row for row in table("out/all_files", "scores")}
    assert rows.keys() == {"a2c", "dqn", "ppo gamma:0.9", "ppo gamma:0.8", "zoo ppo"}
    assert result["runs"] == 7 and "newer Rollick" in result["left_out"][0]
    finals = [run.evaluation.mean_return for run in runs[:2]]
    assert [float(rows["ppo gamma:0.9"][key]) for key in ("iqm", "low", "high")] == [
        np.mean(finals),
        *sorted(finals),
    ]
    assert (rows["a2c"]["unfinished"], rows["dqn"]["iqm"], rows["zoo ppo"]["iqm"]) == (
        "1",
        "",
        "45.0",
    )
    assert {path.name for path in Path("out/all_files").iterdir()} == {
        *("scores.csv", "scores.md", "improvement.csv", "iqm.png", "improvement.png"),
        *("throughput.png", "curves-1-CartPole-v1.png"),
    }


def test_success_outranks_return_in_logs_without_checkpoints(capfd):
    for name, figures in (("stands", "100,0"), ("crosses", "60,1")):
        run = train("ppo", "CartPole-v1", 0, exp_name=name).path
        (run / "evaluations.csv").write_text(f"timesteps,mean_return,success_rate\n0,{figures}\n")
        shutil.rmtree(run / "checkpoints")
    report(capfd, "logs")
    (pair,) = table("report_files", "improvement")
    assert (pair["method"], pair["value"]) == ("crosses", "1.0")
    assert (pair["low"], pair["high"], pair["caveat"]) == (
        "",
        "",
        "a single run, so it may be luck",
    )
    assert "run more seeds" in Path("report.html").read_text()


def test_names_stay_text_in_the_tables_and_in_chromium(capfd):
    for name in (NASTY, "plain"):
        train("ppo", "CartPole-v1", 64, exp_name=name)
    shutil.copytree("logs/ppo/CartPole-v1_1", "logs/copy")
    settings = Path("logs/copy/settings.yaml")
    settings.write_text(
        settings.read_text().replace("env: CartPole-v1", f"env: {json.dumps(NASTY)}")
    )
    report(capfd, "logs")
    assert table("report_files", "scores")[0]["environment"] == f"'{NASTY}"
    assert (
        r"=1+1\<script\>document.title='hit'\</script\>\|"
        in Path("report_files/scores.md").read_text()
    )

    if not (browser := shutil.which("chromium")):
        pytest.skip("it needs Chromium")
    page = Path("report.html").rename(Path("alone.html")).resolve()
    shutil.rmtree("report_files")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
    flags += " --screenshot=page.png --window-size=1100,2000" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    shown = subprocess.run(
        [browser, *flags.split(), offline, page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>Rollick report</title>" in shown and "<script" not in shown
    assert "=1+1&lt;script&gt;" in shown and not re.search(r'(src|href)="(?!data:)', shown)
    pixels = np.asarray(Image.open("page.png").convert("RGB")).astype(int)
    assert (np.abs(pixels - (31, 119, 180)).max(2) < 10).sum() > 200  # The first method's curve.


def test_it_does_without_torch():
    zoo_run(Path("old/ppo/CartPole-v1_1"))
    script = (
        "import sys; from rollick.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    )
    assert finish(launch("-c", script, "report", "old"))[0] == 0


class Flagged(Counter):
    """Sets `is_success` only when it is true."""

    succeeds = False

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"is_success": True} if self.succeeds else {}


def test_runs_that_never_saw_the_flag_count_as_failures(monkeypatch):
    for seed in range(4):
        monkeypatch.setattr(Flagged, "succeeds", seed == 0)
        train("ppo", Flagged, 9, seed=seed, eval_freq=9, uuid=True)
    (row,) = score_table(grouped(read_runs([Path("logs")])[0]))
    assert (row["environment"], row["runs"], row["success_rate"]) == ("Flagged", 4, 0.25)


@pytest.mark.parametrize("other", ["compiled", "envpool"])
def test_runs_on_another_simulator_are_a_method_of_their_own(other):
    if other == "envpool":
        pytest.importorskip("envpool")
    for kind in ("dummy", other):
        train("ppo", "CartPole-v1", 0, vec_env=kind)
    groups = grouped(read_runs([Path("logs")])[0])
    assert [*groups["CartPole-v1"]] == ["ppo", f"ppo vec_env:{other}"]


def test_seeds_with_one_callback_object_are_one_method():
    class StopWhenSolved(rollick.Callback):
        pass

    for seed in range(3):
        train("ppo", "CartPole-v1", 0, seed=seed, callback=StopWhenSolved())
    train("ppo", "CartPole-v1", 0)
    methods = grouped(read_runs([Path("logs")])[0])["CartPole-v1"]
    assert {name: len(runs) for name, runs in methods.items()} == {
        "ppo callback:StopWhenSolved": 3,
        "ppo": 1,
    }


def test_a_run_that_lacks_a_setting_has_its_default():
    older, _ = (train("ppo", "CartPole-v1", 0, seed=seed).path / "settings.yaml" for seed in (0, 1))
    older.write_text(re.sub(r"(?m)^gae_lambda: .*\n", "", older.read_text()))
    assert [*grouped(read_runs([Path("logs")])[0])["CartPole-v1"]] == ["ppo"]


def task(steps, mode, normalize):
    return {
        "n_timesteps": steps,
        "env_kwargs": {"mode": mode},
        "normalize": {"norm_obs": normalize},
    }


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        (
            [task(100_000, "discrete", True), task(50_000, "continuous", False)],
            ["ppo mode:discrete", "ppo mode:continuous"],
        ),
        (
            [task(9, "a", True), task(9, "a", False), task(5, "b", False)],
            ["ppo mode:a norm_obs:true", "ppo mode:a norm_obs:false", "ppo mode:b norm_obs:false"],
        ),
        ([{"gamma": 0.9}, {"gamma": 0.5, "memory": {"kind": "gru"}}], ["ppo", "ppo memory:gru"]),
        ([{"exp_name": "Ours", "gamma": 0.9}, {"gamma": 0.5}], ["Ours", "ppo"]),
        ([{"exp_name": "Ours", "seed": each, "n_timesteps": each} for each in (1, 2)], ["Ours"]),
        ([{"seed": each, "env_kwargs": {"seed": each}} for each in (1, 2)], ["ppo"]),
        ([{"seed": each, "trained_agent": f"logs/Task_{each}"} for each in (1, 2)], ["ppo"]),
        (
            [{"seed": k, "pretrain_buffer": f"{name}{k}.npz"} for name in "ab" for k in (1, 2)],
            ["ppo pretrain_buffer:a*.npz", "ppo pretrain_buffer:b*.npz"],
        ),
        (
            [{"seed": k, "pretrain_buffer": f"{n}.npz"} for n in (10, 99) for k in (1, 2)],
            ["ppo pretrain_buffer:10.npz", "ppo pretrain_buffer:99.npz"],
        ),
        (
            [{"exp_name": "Ours", "seed": 0, "gamma": each} for each in (0.9, 0.5)],
            ["Ours gamma:0.9", "Ours gamma:0.5"],
        ),
        ([{"exp_name": "Ours"}, {"exp_name": "Ours", "algo": "sac"}], ["Ours ppo", "Ours sac"]),
        ([{"exp_name": "\x1b[31mred"}], [r"\x1b[31mred"]),
    ],
)
def test_labels_say_no_more_than_tells_methods_apart(settings, labels):
    runs = [
        RunLogs(Path(), each.get("algo", "ppo"), "Task", each, "finished", {}, {}, {}, (), [])
        for each in settings
    ]
    assert [*grouped(runs)["Task"]] == labels
    if "n_timesteps" in settings[0] and len(labels) == 1:
        assert "count as one method, though they differ in n_timesteps" in runs[0].notices[0]


def test_a_curves_tail_is_of_every_seed():
    curves = [(np.array([0, end]), np.array([y, y])) for end, y in ((900, 0), (1000, 100))]
    grid, *lines = charts.band(curves)
    assert grid[-1] == 1000 and [set(each) for each in lines] == [{0}, {50}, {100}]


def monitor(text, name="0.monitor.csv", folder="old/ppo/Maze-v0_1"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, name).write_text(text)
    return read_runs([Path(folder)])[0][0]


def test_a_monitor_from_a_spreadsheet_keeps_its_start_and_its_order():
    monitor('#{"t_start": 100.0, "env_id": "lab/Maze-v0"}\nr,l,t\n1,5,1\n3,5,12\n')
    head = '"#{""t_start"": 110.5";" ""env_id"": ""lab/Maze-v0""}";\nr;l;t\n'
    run = monitor(f"{head}5,5;5;4,5\n4;5;3\n2;5;0,5\n", "1.monitor.csv")
    (notice,) = run.notices
    assert run.env == "lab/Maze-v0" and "1.monitor.csv: t is in no order" in notice
    assert run.episodes["return"].tolist() == [1, 2, 3, 4, 5.5]
    assert run.clock[1].tolist() == [0, 1, 11, 12, 13.5, 15]


def test_a_monitor_with_only_its_comment_hides_no_other():
    monitor("r,l,t\n1,5,1\n")
    run = monitor('#{"t_start": 100.0, "env_id": "Maze-v0"}\n', "1.monitor.csv")
    assert run.final() == 1 and "1.monitor.csv has no episodes" in run.notices[0]


def test_a_monitors_total_and_average_are_no_episodes():
    run = monitor("r,l,t\n1,5,1\n2,5,2\n6,8,3\n9,18,6\n3,6,2\n")
    assert run.episodes["return"].tolist() == [1, 2, 6] and len(run.notices) == 2


@pytest.mark.parametrize(
    ("name", "row", "notice"),
    [
        ("episodes", "9000,0,9000,9000", "is after the run's last step, 200"),
        ("episodes", "100.5,0,9000,20", "timesteps is 100.5, which is no whole number"),
        ("episodes", None, "it repeats line"),
        ("evaluations", "600,9000", "is after the run's last step"),
        ("evaluations", None, "it repeats line"),
    ],
)
def test_rows_that_the_run_did_not_write_are_no_data(name, row, notice):
    file = train("ppo", "CartPole-v1", 200, eval_freq=100, eval_episodes=1).path / f"{name}.csv"
    ((before,), _), last = read_runs([Path("logs")]), file.read_text().split()[-1]
    row = row + "," * (last.count(",") - row.count(",")) if row else last
    file.write_text(f"{file.read_text()}{row}\n")
    ((after,), _) = read_runs([Path("logs")])
    np.testing.assert_equal(getattr(after, name), getattr(before, name))
    assert not before.notices and notice in after.notices[0]


def test_a_monitor_that_was_continued_is_read_in_the_files_order():
    run = monitor("r,l,t\n7,5,1\n8,5,2\n9,5,2\n1,5,0.5\n2,5,3\n")
    assert run.episodes["return"].tolist() == [7, 8, 9, 1, 2]
    assert run.clock[1].tolist() == [0, 1, 2, 2, 2.5, 5]
    assert "0.monitor.csv, line 5: t falls" in run.notices[0]


def test_what_is_not_read_is_named_and_no_run_hides_another(capfd):
    run = train("ppo", "CartPole-v1", 200, exp_name="\x1b[31mred").path
    lines = (run / "episodes.csv").read_text().splitlines(keepends=True)
    (run / "episodes.csv").write_text("".join(lines[:2]))
    monitor("r,l,t\n1,5,1\n#DIV/0!,5,2\n3,5,3\n", "monitor.csv", "logs")
    Path("logs/headless").mkdir()
    Path("logs/headless/monitor.csv").write_text("1,5,1\n")
    capfd.readouterr()
    assert main(["report", "logs"]) == 0
    output, errors = capfd.readouterr()
    page = Path("report.html").read_text()
    assert "2 runs in 2 environments" in page and r"\x1b[31mred" in output
    assert "\x1b" not in output + page + Path("report_files/scores.csv").read_text()
    for words in (
        "logs/monitor.csv, line 3 is left out",
        "headless/monitor.csv, line 1: there is no header",
        "episodes.csv has 1 episodes, of at least",
    ):
        assert words in errors and words in page
