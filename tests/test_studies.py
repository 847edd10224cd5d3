"""Sweeps and tuning: in processes, on a real Ray cluster, and with a real PostgreSQL."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import optuna
import psutil
import pytest

import rollick
from rollick.algorithms import ALGORITHMS
from rollick.cli.main import main
from rollick.runs.settings import new_settings
from rollick.settings.flag_values import parse_pairs
from rollick.settings.merging import merge
from rollick.settings.yaml_files import dump_yaml
from rollick.studies import (
    journal,
    local_workers,
    ray_workers,
    spaces,
    study,
    sweep,
    sweep_table,
    tuning,
)
from rollick.studies.jobs import Job, execute
from rollick.studies.pool import WorkerLost
from rollick.studies.trials import Search, Trials

from helpers import assert_same_run, finish, launch, table, train, weights

FAILS = "--env CartPole-v1 -b typo.npz"
QUICK = "--preset none -params n_steps:32 batch_size:32 n_epochs:1"
SLOW = f"{QUICK} autosave_seconds:0.2 env_wrapper:probes.Gated --eval-freq -1 -n 400"
TUNE = "tune --seed 0 --n-evaluations 2 --eval-episodes 1 --finalists 1 --finalist-seeds 1"
SPACE = "defaults: false\ngamma: {low: 0.9, high: 0.99, scale: horizon}\nnet_arch: [[4], [8, 8]]"


def command(capfd, words):
    status = main([*words.split(), "--json"])
    output, errors = capfd.readouterr()
    return status, json.loads(output) if output else errors


def start(words, **options):
    gate = {"GATE": str(Path("gate").absolute())}
    return launch("-m", "rollick", *words.split(), "--json", env=gate | options.pop("env", {}))


def until(condition):
    deadline = time.monotonic() + 200
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def at_the_gate(count):
    """The processes that `probes.Gated` holds up, once there are so many."""

    def held():
        numbers = [int(each.suffix[1:]) for each in Path().glob("gate.*")]
        alive = [psutil.Process(each) for each in numbers if psutil.pid_exists(each)]
        return len(alive) >= count and alive

    return until(held)


def straight(seed):
    settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "log_folder": "straight"}
    return train("ppo", "CartPole-v1", 400, seed=seed, num_threads=1, **settings).path


def test_a_sweep_outlives_a_failure_and_skips_what_is_finished(capfd):
    words = "sweep --algo a2c td3 --env CartPole-v1 -n 50 --preset none --n-jobs 1 --seeds 0 1"
    status, first = command(capfd, f"{words} --vary gamma:0.9,0.99")
    assert (status, first["failed"]) == (1, 4)
    assert [
        (row["algo"], row["gamma"], row["seed"], row["status"]) for row in first["runs"][2:5]
    ] == [
        ("a2c", 0.99, 0, "finished"),
        ("a2c", 0.99, 1, "finished"),
        ("td3", 0.9, 0, "failed"),
    ]
    assert "it needs a Box" in table("logs", "sweep")[4]["error"]
    status, second = command(capfd, words.replace(" td3", "") + " --vary gamma:[0.99]")
    assert (status, second["runs"]) == (0, first["runs"][2:4])
    assert len(list(Path("logs/a2c").iterdir())) == 4
    assert len(table("logs", "sweep")) == 8


@pytest.mark.parametrize(
    ("algo", "env", "former", "today"),
    [
        (
            "ppo",
            "CartPole-v1",
            "gamma:0.98 gae_lambda:0.8 ent_coef:0 normalize:false",
            "gamma:0.99",
        ),
        ("dqn", "CartPole-v1", "n_steps:1 learning_rate:lin_2.3e-3", "n_steps:3"),
        ("ppo_lstm", "Acrobot-v1", "memory.chunk_length:None", "memory.chunk_length:128"),
        ("dqn", "ALE/Pong-v5", "atari.forced_fire:false", "atari.forced_fire:true"),
        (
            "ppo",
            "PongNoFrameskip-v4",
            "atari.forced_fire:false n_timesteps:1e7 n_epochs:4 learning_rate:lin_2.5e-4 "
            "clip_range:lin_0.1 gae_lambda:0.95 center_filters:false",
            "n_epochs:3",
        ),
        ("ppo", "popgym-RepeatFirstEasy-v0", "preset:none", "gae_lambda:0.3"),
        (
            "reinforce",
            "rollick/TwoWheelSlope-v0",
            "ent_coef:0 learning_rate:lin_3e-3",
            "ent_coef:0.1",
        ),
        (
            "maa2c",
            "rollick/TwoWheelSlope-v0",
            "n_timesteps:2e5 n_steps:16 gae_lambda:0.9 gamma:0.99 learning_rate:lin_2e-3 "
            "critic_learning_rate:None ent_coef:0",
            "n_steps:32",
        ),
        (
            "dqn",
            "rollick/TwoWheelSlope-v0",
            "n_timesteps:15e4 layer_norm:false dueling:true gamma:0.99 target_update_interval:500 "
            "exploration_fraction:0.2 exploration_final_eps:0.02",
            "layer_norm:true",
        ),
        (
            "ppo_lstm",
            "popgym-RepeatFirstEasy-v0",
            "preset:none memory.chunk_length:None",
            "gae_lambda:0.3",
        ),
    ],
)
def test_a_released_sweep_goes_on_with_its_own_presets(algo, env, former, today):
    def jobs(**given):
        planned = sweep.plan({"algo": [algo], "env": [env], "seed": [0, 1]}, None, given)
        return sweep.jobs_of(planned, Path("logs"))

    former = parse_pairs(former.split())
    begun, unstarted = (job.values for job in jobs(**former))
    (file := Path("logs/algo/env_1/settings.yaml")).parent.mkdir(parents=True)
    file.write_text(todays := dump_yaml(begun))
    assert [job.run for job in jobs()] == [None, None]  # Somebody chose those values.
    # As the release wrote it, and then as resuming does.
    for text in (
        todays.replace("use_expln: false\n", "").replace("normalize_images: true\n", ""),
        todays,
    ):
        file.write_text(text)
        assert [(job.run, job.values) for job in jobs()] == [
            (file.parent, begun),
            (None, unstarted),
        ]
    assert not jobs(**parse_pairs([today]))[0].run


def test_a_sweeps_table_keeps_the_rows_of_every_command():
    def command(values, **point):
        outcome = {"status": "finished" if point["run"] else "failed", "mean_return": -1.5}
        sweep_table.record(Path("logs"), [point | outcome], [values])

    run = train("ppo", "CartPole-v1", 0, gamma=0.9).path
    command({}, seed=0, gamma=0.9, run=str(run))
    command({}, seed=1, gamma=0.5, run=None)
    header, *rows = Path("logs/sweep.csv").read_text().replace(",", ";").replace(".", ",").split()
    Path("logs/sweep.csv").write_text(f"{header};Note\n{rows[0]};good\n{rows[1]};\n")
    command({"gamma": 0.99}, seed=1, n_steps=8, run="logs/ppo/CartPole-v1_2")
    command({"gamma": 0.5}, seed=1, n_steps=4, run="/far/logs/ppo/CartPole-v1_3")
    assert Path("logs/sweep.csv").read_text().split() == [
        "seed,gamma,Note,n_steps,status,mean_return,success_rate,run,error",
        "0,0.9,good,16,finished,-1.5,,logs/ppo/CartPole-v1_1,",
        "1,0.5,,4,finished,-1.5,,/far/logs/ppo/CartPole-v1_3,",
        "1,0.99,,8,finished,-1.5,,logs/ppo/CartPole-v1_2,",
    ]


@pytest.mark.slow
def test_a_worker_has_a_gpu_of_its_own_and_saves_where_sigterm_cannot_be_sent(monkeypatch):
    monkeypatch.setattr(local_workers, "_CAN_SEND_SIGTERM", False)
    Path("spy.py").write_text(
        "import os, rollick\n"
        "class Spy(rollick.Callback):\n"
        "    def on_start(self, training):\n"
        "        (training.path / 'gpu').write_text(os.environ['CUDA_VISIBLE_DEVICES'])\n"
    )
    options = {"n_timesteps": 10**9, "callback": "spy.Spy", "device": "cpu"}
    with closing(local_workers.LocalWorker(3, ["5", "7"])) as worker:
        worker.start(Job("job", new_settings("ppo", "CartPole-v1", {}, options).written()))
        kind, run = until(lambda: worker.receive(1))
        worker.interrupt()
        while kind != "ended":
            worker.reply(True)
            kind, content = until(lambda: worker.receive(1))
    assert content[0] == json.loads((run / "run.json").read_text())["status"] == "interrupted"
    assert (run / "gpu").read_text() == "7"


@pytest.mark.parametrize(
    ("reserved", "device", "visible"),
    [(0, "auto", ""), (0, "cuda", "7"), (0, "cuda:1", "5,7"), (0.5, "auto", "5,7")],
)
def test_a_ray_job_takes_no_gpu_that_it_did_not_ask_for(monkeypatch, reserved, device, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    ray_workers.JobActor(1, reserved, {device})
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_an_environment_that_exits_fails_only_its_job(monkeypatch):
    monkeypatch.setattr("probes.Gated.step", lambda self, action: sys.exit(3))
    settings = new_settings("ppo", "CartPole-v1", {}, {"env_wrapper": "probes.Gated"})
    status, error, _ = execute(Job("job", settings.written()), [])
    assert status == "failed" and "SystemExit: 3" in error


@pytest.mark.slow
def test_a_signal_ends_a_sweep_whose_worker_is_frozen():
    process = start(f"sweep {SLOW} --n-jobs 1")
    (worker,) = at_the_gate(1)
    worker.suspend()
    process.terminate()
    status, _, errors = finish(process)
    assert status == 143 and "does not answer" in errors and not worker.is_running()
    assert table("logs", "sweep")[0]["status"] == "interrupted"


def test_a_ray_job_that_hangs_is_given_up_after_a_signal(monkeypatch, capsys):
    monkeypatch.setattr(ray_workers, "_SECONDS_TO_ASK", 0)
    ray, actor = Mock(), Mock()
    ray.get.return_value = "started", None
    worker = ray_workers.RayWorker(ray, actor)
    worker.start(Job("stuck", {"pretrain_buffer": None, "trained_agent": None}))
    worker.receive(0)
    worker.interrupt()
    with pytest.raises(WorkerLost):
        worker.receive(0)
    assert "stuck does not answer" in capsys.readouterr().err


def one_trial(own):
    own.tell(own.ask(), 1)
    return [trial.state.name for trial in study.open_study("journal.log", "torn").trials]


@pytest.mark.parametrize("stump", [b'{"op', b'{"op_code":4,"worker_id":"a', b"\0\0\0"])
def test_a_journal_with_a_torn_line_goes_on(stump, capsys):
    def tear(rest=b""):
        with Path("journal.log").open("ab") as file:
            file.write(stump + rest)

    one_trial(own := study.open_study("journal.log", "torn"))
    tear()
    assert one_trial(own) == ["COMPLETE"] * 2
    tear()
    assert one_trial(study.open_study("journal.log", "torn")) == ["COMPLETE"] * 3
    # Optuna itself appends to a stump.
    tear(Path("journal.log").read_bytes().splitlines(keepends=True)[0])
    assert one_trial(study.open_study("journal.log", "torn")) == ["COMPLETE"] * 4
    assert capsys.readouterr().err.count("a record was cut off") == 3


def test_a_journal_with_damage_in_its_middle_opens_or_names_the_remedy():
    def reopened(middle, lost=0):
        file.write_bytes(b"".join([lines[0], middle, *lines[1 + lost :]]))
        return one_trial(study.open_study("journal.log", "torn"))

    for _ in range(2):
        one_trial(study.open_study("journal.log", "torn"))
    lines = (file := Path("journal.log")).read_bytes().splitlines(keepends=True)
    assert reopened(b"\n\r\n") == ["COMPLETE"] * 3 and not Path("journal.old-1.log").exists()
    stump = b'{"op_code":4,"wor\n'
    assert reopened(stump) == ["COMPLETE"] * 3
    assert stump in Path("journal.old-1.log").read_bytes()
    with pytest.raises(rollick.InputError, match=r"line 2 is cut off.*Put that line right"):
        reopened(stump, lost=1)
    with pytest.raises(rollick.InputError, match=r"line 2 is no record.*Put that line right"):
        reopened(b"my note\n")


def test_a_file_that_is_no_journal_is_left_alone():
    Path("notes.txt").write_text("my notes")
    with pytest.raises(rollick.InputError, match="line 1 is no record"):
        study.open_study("notes.txt", "mine")
    assert Path("notes.txt").read_text() == "my notes"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_linked_journal_becomes_a_copy(link):
    one_trial(study.open_study("journal.log", "torn"))
    link("journal.log", "copy.log")
    journal.detach(Path("copy.log"))
    study.open_study("copy.log", "torn").ask()
    assert [
        len(study.open_study(f"{each}.log", "torn").trials) for each in ("journal", "copy")
    ] == [1, 2]


@pytest.mark.parametrize(
    ("entry", "sampler"), [([0.9], "TPESampler"), (spaces.Range(low=0.5, high=0.9), "GPSampler")]
)
def test_the_automatic_sampler_suits_the_space(entry, sampler):
    base = new_settings("ppo", "CartPole-v1", {}, {})
    options = Search({"gamma": entry}, "auto", "none", 1, None, 5, 1, True)
    Trials(own := optuna.create_study(), base, options, Path()).next_job()
    assert type(own.sampler).__name__ == sampler


def test_a_study_outlives_its_preset_and_not_a_contrary_flag(capsys):
    def resume(asked, **preset):
        given = new_settings("ppo", "CartPole-v1", {}, merge(preset, asked))
        return tuning.original_settings(own, given, given.translate(asked), options)

    own = optuna.create_study()
    options = Search({"gamma": [0.9]}, "tpe", "none", 1, None, 5, 1, True)
    resume({"memory": {"kind": "gru"}}, n_epochs=3, memory={"dim": 8})
    began = resume({"memory": {"kind": "gru"}, "num_threads": 3}, n_epochs=7)
    assert (began.n_epochs, began.memory.dim, began.num_threads) == (3, 8, 3)
    assert "began with for memory, n_epochs" in capsys.readouterr().err
    with pytest.raises(rollick.InputError, match="began with other values of memory"):
        resume({"memory": "lstm"})


@pytest.mark.slow
def test_a_killed_worker_and_an_interrupted_sweep_lose_nothing():
    words = f"sweep {SLOW} --seeds 0 1 --n-jobs 2"
    process = start(words)
    victim = at_the_gate(2)[0]
    victim.kill()
    until(lambda: not victim.is_running())
    at_the_gate(2)
    process.send_signal(signal.SIGINT)
    status, _, errors = finish(process)
    assert status == 130 and "Another takes over" in errors and "same command again" in errors

    Path("gate").touch()
    status, output, errors = finish(start(words))
    assert status == 0 and "0 finished already, 2 to resume" in errors
    for row in json.loads(output)["runs"]:
        assert_same_run(row["run"], straight(row["seed"]))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_shipped_space_gives_valid_settings(algo):
    options = {"memory": "gtrxl", "curiosity": {"ppo": "episodic", "dqn": "e3b"}.get(algo, "rnd")}
    options |= {"her": True} if algo == "sac" else {}
    options |= {"memory": None} if algo == "td7" else {}
    base, trials = new_settings(algo, "Pendulum-v1", {}, options), optuna.create_study()
    space = spaces.search_space(base)
    assert {"learning_rate", "curiosity.int_coef"} < space.keys()
    for _ in range(8):
        values = spaces.sample(space, trials.ask())
        settings = spaces.applied(base, values)
        assert 0.9 <= settings.gamma == values["gamma"] <= 0.9999
        if memory := options["memory"] and settings.memory:
            assert (memory.dim, memory.length) == (values["memory.dim"], values["memory.length"])
            assert memory.kind == "gtrxl"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: [0.9]", "Did you mean gamma"),
        ("gamma: {low: 0.5, high: 2}", "gamma: 2"),
        ("gamma: {low: 0, high: 1, scale: log}", "must lie above 0"),
        ("gamma: {min: 0, high: 1}", "the range of gamma"),
        ("defaults: false", "nothing to search"),
        ("ent_cof: null", "Did you mean ent_coef"),
        ("seed: [1, 2]", "the same for every trial"),
    ],
)
def test_bad_search_spaces_are_refused(capfd, text, message):
    Path("space.yaml").write_text(text)
    status, errors = command(capfd, "tune --search-space space.yaml")
    assert status == 2 and message in errors and not Path("logs").exists()


def test_a_range_takes_the_type_of_its_setting():
    Path("space.yaml").write_text("n_steps: {low: 1e2, high: 1e3}\ngae_lambda: {low: 0, high: 1}")
    space = spaces.search_space(new_settings("ppo", "CartPole-v1", {}, {}), "space.yaml")
    values = spaces.sample(space, optuna.create_study().ask())
    assert type(values["n_steps"]) is int and 0 < values["gae_lambda"] < 1


def test_a_task_that_no_trial_could_run_starts_no_study(capfd):
    status, errors = command(capfd, "tune --algo dqn --env Pendulum-v1")
    assert status == 2 and "cannot act" in errors and not Path("logs").exists()


def test_success_outranks_return():
    """Here the flag is set only on success, and the first trials never see it."""
    base = new_settings("ppo", "CartPole-v1", {}, {"seed": 0, "n_timesteps": 3})
    options = Search({"gamma": [0.9]}, "random", "median", 6, None, 1, 3, True)
    work = Trials(own := study.open_study("journal.log", "flags"), base, options, Path())
    for value, rate in [(7, None), (8, None), (-5, 0.4), (1e6, 0.2), (3, 0.2), (50, None)]:
        job = work.next_job()
        job.status = "finished"
        job.evaluations[2] = {"mean_return": value, "success_rate": rate}
        assert work.should_continue(job)
        work.ended(job)
    scores = [trial.value for trial in own.trials]
    assert scores[:2] == [7, 8] and scores[2:] == sorted(scores[2:], reverse=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-b typo.npz", "cannot be used"), ("--save-replay-buffer one.npz", "cannot share a file")],
)
def test_a_file_that_would_fail_every_trial_starts_no_study(flags, message, capfd):
    status, errors = command(capfd, f"tune --algo sac --env Pendulum-v1 {flags}")
    assert status == 2 and message in errors and not Path("logs").exists()


def test_two_budgets_both_hold_and_the_zoos_sampler_is_taken(capfd):
    _, errors = command(capfd, f"tune {FAILS} --sampler auto --n-trials 2 --max-total-trials 5")
    assert "This command ends after --n-trials" in errors


def test_a_value_that_trials_would_override_is_named(capfd):
    _, errors = command(capfd, f"tune {FAILS} -params memory:gru memory.dim:16 gamma:0.9")
    assert "still search ['gamma', 'memory.dim']" in errors


def test_a_run_that_its_own_callback_stops_is_finished(capfd):
    words = f"sweep {QUICK} callback:probes.StopsAtOnce -n 500 --n-jobs 1"
    status, result = command(capfd, words)
    assert status == 0 and result["runs"][0]["status"] == "finished"
    assert command(capfd, words) == (0, result)
    assert json.loads(Path(result["runs"][0]["run"], "run.json").read_text())["timesteps"] == 1


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("tpe", "median"), ("random", "halving"), ("skopt", "none")]
)
def test_samplers_and_pruners_on_a_known_objective(sampler, pruner):
    def search(name):
        space = {"gamma": spaces.Range(low=0.0, high=1.0)}
        base = new_settings("ppo", "CartPole-v1", {}, {"seed": 0, "n_timesteps": 6})
        options = Search(space, sampler, pruner, 7 if sampler == "skopt" else 16, None, 5, 6, True)
        work = Trials(own := study.open_study("journal.log", name), base, options, Path())
        while job := work.next_job():
            job.status = "finished"
            for step in range(1, 7):
                job.evaluations[step] = {
                    "mean_return": -abs(job.values["gamma"] - 0.3),
                    "success_rate": None,
                }
                if not work.should_continue(job):
                    job.status = "stopped"
                    break
            work.ended(job)
        return own

    first, second = search("one"), search("two")
    assert first.best_params["gamma"] == pytest.approx(0.3, abs=0.08)
    assert [each.params for each in first.trials] == [each.params for each in second.trials]
    assert any(each.state.name == "PRUNED" for each in first.trials) == (pruner != "none")
    assert all(each.state.name == "COMPLETE" for each in first.trials[:5])


def test_tuning_names_a_winner_that_trains_and_a_study_goes_on(capfd):
    Path("space.yaml").write_text(f"{SPACE}\nlearning_rate: [1e-3, 1e-3, 1e30]")
    words = (
        f"{TUNE} -n 96 {QUICK} frame_stack:2 --search-space space.yaml --n-jobs 1 --sampler random"
    )
    status, result = command(capfd, f"{words} --n-trials 8 --optimization-log-path kept")
    rows = table(folder := Path(result["folder"]), "trials")
    assert status == 0 and {row["state"] for row in rows} == {"complete", "fail"}
    assert all(("diverged" in row["error"]) == (row["learning_rate"] == "1e+30") for row in rows)
    assert all((folder / f"{name}.png").stat().st_size > 3000 for name in ("history", "importance"))
    assert {row["candidate"].split()[0] for row in result["finalists"]} == {"trial", "untuned"}
    fresh = {rollick.load(run).settings.seed for run in folder.glob("finalists/ppo/*")}
    assert len(fresh) == 1 and not fresh & {int(row["seed"]) for row in rows}
    best = rollick.load(rollick.train(conf_file=result["best"]).path).settings
    assert (best.frame_stack, best.gamma) == (2, result["finalists"][0].get("gamma", 0.99))

    row = next(row for row in rows if row["state"] == "complete")
    again = f"train -n 96 {QUICK} frame_stack:2 --trial-id {row['trial']} --seed {row['seed']}"
    (kept,) = Path(f"kept/trial_{row['trial']}/ppo").iterdir()
    seconds = json.loads((kept / "run.json").read_text())["seconds"]
    assert float(row["seconds"]) == pytest.approx(seconds, abs=0.06)
    np.testing.assert_array_equal(weights(command(capfd, again)[1]["run"]), weights(kept))

    assert (
        rollick.load(command(capfd, f"{again} -params gamma:0.5")[1]["run"]).settings.gamma == 0.5
    )

    zoo_style = words.replace("tune", "train -optimize")
    assert command(capfd, f"{zoo_style} --max-total-trials 9")[1]["trials"] == 9
    status, errors = command(capfd, f"{words} -params n_envs:2")
    assert status == 2 and "began with other values of n_envs" in errors


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def postgres():
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        pytest.skip("it needs Debian's postgresql")
    # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "postgres")

        def run(program, *words):
            line = [found[-1].parent / program, "-D", f"{folder}/data", *words]
            subprocess.run(line, check=True, cwd=folder, stdout=subprocess.DEVNULL, **owner)

        run("initdb", "-U", "rollick", "-A", "trust", "--no-sync")
        port = free_port()
        run("pg_ctl", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        yield f"postgresql+psycopg2://rollick@127.0.0.1:{port}/postgres"
        run("pg_ctl", "-m", "immediate", "stop")


CLAIMING = """
import os, pathlib, sys, time
from rollick.settings.merging import merge
from rollick.studies import study
own = study.open_study(sys.argv[1], "shared")
while trial := study.claim(own, 12):
    trial.suggest_float("x", 0, 1)
    pathlib.Path(f"gate.{os.getpid()}").touch()
    while not pathlib.Path("gate").exists():
        time.sleep(0.02)
    own.tell(trial, 0)
"""


def test_four_processes_share_a_new_journal_and_its_budget():
    processes = [launch("-c", CLAIMING, "journal.log") for _ in range(4)]
    at_the_gate(4)[0].kill()
    Path("gate").touch()
    assert sorted(finish(each)[0] for each in processes) == [-9, 0, 0, 0]
    assert finish(launch("-c", CLAIMING, "journal.log"))[0] == 0
    states = [trial.state.name for trial in study.open_study("journal.log", "shared").trials]
    assert states.count("COMPLETE") == 12 and set(states) == {"COMPLETE", "FAIL"}


@pytest.mark.slow
def test_four_tuning_commands_share_a_new_database_and_one_is_killed(postgres):
    Path("space.yaml").write_text(SPACE)
    task = f"-n 256 {QUICK} env_wrapper:probes.Gated --search-space space.yaml"
    words = f"{TUNE} {task} --n-jobs 1 --storage {postgres} --max-total-trials 6"
    processes = [start(words) for _ in range(4)]
    orphan = at_the_gate(4)[0]
    orphan.parent().kill()
    Path("gate").touch()
    assert sorted(finish(each)[0] for each in processes) == [-9, 0, 0, 0]
    until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
    status, output, _ = finish(start(words))
    assert status == 0 and json.loads(output)["best"]

    (name,) = optuna.get_all_study_names(postgres)
    trials = optuna.load_study(study_name=name, storage=postgres).trials
    complete = [trial for trial in trials if trial.state.name == "COMPLETE"]
    assert len(complete) == len({trial.params["1 - gamma"] for trial in complete}) == 6
    (repeated,) = (trial for trial in complete if "repeats" in trial.user_attrs)
    assert repeated.params == trials[repeated.user_attrs["repeats"]].params
    assert len({tuple(trial.user_attrs["owner"]) for trial in trials[:4]}) == 4


def test_a_database_that_is_down_is_named_without_its_password(capfd, monkeypatch):
    monkeypatch.setattr(study, "_TRIES_TO_OPEN", 1)
    status, errors = command(
        capfd, f"tune --storage postgresql+psycopg2://me:s3cret@127.0.0.1:{free_port()}/x"
    )
    assert status == 2 and "cannot open the study" in errors and "s3cret" not in errors


@pytest.mark.parametrize(("words", "extra"), [("tune", "tune"), ("sweep --ray auto", "ray")])
def test_a_missing_extra_gives_its_command(capfd, monkeypatch, words, extra):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setitem(sys.modules, "ray", None)
    status, errors = command(capfd, words)
    assert status == 2 and f'pip install ".[{extra}]"' in errors


@pytest.mark.slow
def test_ray_brings_every_result_back_though_a_node_is_killed(two_nodes):
    cluster, second = two_nodes
    process = start(
        f"sweep {SLOW} --seeds 0 1 2 --ray {cluster.address} --gpus-per-job 0.5 --device cpu"
    )
    at_the_gate(2)
    until(lambda: len(list(Path().glob("logs/ppo/*/checkpoints/last.safetensors"))) == 2)
    cluster.remove_node(second, allow_graceful=False)
    Path("gate").touch()
    status, output, errors = finish(process)
    assert status == 0 and "Another takes over" in errors
    assert len(list(Path("logs/ppo").iterdir())) == 3
    for row in json.loads(output)["runs"]:
        assert row["status"] == "finished"
        assert_same_run(row["run"], straight(row["seed"]))

    Path("space.yaml").write_text(SPACE)
    data = rollick.collect(None, "CartPole-v1", 100, "data.npz").path
    task = f"-n 64 {QUICK} pretrain.n_steps:1 --search-space space.yaml -b {data}"
    status, output, _ = finish(start(f"{TUNE} {task} --n-trials 2 --ray {cluster.address}"))
    assert [row["state"] for row in table(json.loads(output)["folder"], "trials")] == [
        "complete"
    ] * 2
