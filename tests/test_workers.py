"""Environments in workers: several in each, on this machine and on Ray."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import rollick
from rollick.arrays import VECTOR
from rollick.envs.vector import processes
from rollick.envs.vector.channel import Channel, ChannelClosed
from rollick.envs.vector.cluster import RemoteWorker
from rollick.envs.vector.worker import Worker
from rollick.envs.vector.workers import Site, WorkerLost
from rollick.settings.resolve import validate

from helpers import (
    At,
    assembled,
    assert_same_run,
    finish,
    gather,
    launch,
    settings_for,
    slow,
    table,
    train,
)
from probes import Counter, Faulty, Guarded

SEEN = spaces.Dict(camera=spaces.Box(0, 255, (8, 8, 1), np.uint8), mode=spaces.Discrete(3))
MIXED = spaces.Dict(amount=spaces.Box(0, 9, (1,)), kind=spaces.Discrete(3))


class Located(Counter):
    def __init__(self):
        super().__init__()
        self.pid = os.getpid()


def pids(env, **settings):
    with assembled("ppo", env, vec_env="subproc", **settings) as loop:
        return loop.training.get_env_attr("pid")


@pytest.mark.parametrize(("workers", "shares"), [("auto", [2, 3]), slow("each", [1] * 5)])
def test_workers_share_the_copies_evenly(workers, shares, monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 2)
    found = pids(Located, n_envs=5, n_workers=workers)
    assert [found.count(pid) for pid in dict.fromkeys(found)] == shares
    assert not any(map(psutil.pid_exists, found))


def test_a_stored_run_from_before_workers_were_shared_keeps_one_for_each():
    settings = settings_for(vec_env="subproc")
    stored = {key: each for key, each in settings.written().items() if key != "n_workers"}
    assert (settings.n_workers, validate(type(settings), stored).n_workers) == ("auto", "each")


class Alone(Located):
    exists = False

    def __init__(self):
        assert not Alone.exists, "the simulator is in use"
        Alone.exists = True
        super().__init__()


class OnPyBullet(Located):
    def __init__(self):
        import pybullet  # noqa: F401

        super().__init__()


@pytest.mark.slow
@pytest.mark.parametrize("env", [Alone, OnPyBullet])
def test_copies_that_may_not_work_in_one_process_get_one_each(env, monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 1)
    assert len(set(pids(env, n_envs=2))) == 2


class InProcess(Site):
    """Workers that are reached by messages alone, as on a cluster, and that a test can lose."""

    replaces_workers = True

    def __init__(self):
        self.workers, self.answers, self.doomed = [], {}, {}

    def usual_count(self):
        return 2

    def start(self, count, make):
        self.workers = [Worker() for _ in range(count)]
        make(range(count))

    def replace(self, number):
        self.workers[number] = Worker()

    def send(self, number, message):
        kind = message[1] if message[0] == "call" else message[0]
        if kind in self.doomed.get(number, ()):
            self.doomed[number].remove(kind)
        else:
            self.answers[number] = self.workers[number].answer(*message)

    def receive(self, number, seconds):
        if number not in self.answers:
            raise WorkerLost("was lost")
        return self.answers.pop(number)

    def stop(self, is_overdue):
        pass

    def close(self):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setitem(rollick.envs.building.SITES, "ray", lambda made=InProcess(): made)  # noqa: B008
    return rollick.envs.building.SITES["ray"]()


@pytest.mark.parametrize("vec_env", [slow("subproc"), "ray"])
def test_a_run_is_the_same_however_its_copies_are_shared(vec_env, site):
    class Longer(rollick.Callback):
        def on_update(self, training, metrics):
            training.set_env_attr("length", 7 + training.updates)

    def make():
        return Guarded(SEEN, MIXED, "info")

    options = {"n_envs": 3, "action_mask": True, "features_extractor_kwargs": {"features_dim": 4}}
    straight = train("ppo", make, 150, callback=Longer, **options)
    halted = train(
        "ppo", make, 150, callback=[Longer, At(60)], vec_env=vec_env, n_workers=2, **options
    )
    rollick.resume(halted.path, env=make, callback=Longer, n_workers=1)
    assert_same_run(straight.path, halted.path)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("during", ["step", "reset"])
def test_a_lost_worker_costs_only_its_open_episodes(algo, during, site, capsys):
    Path("lengths").write_text("5 5 2 5 9 9")

    def make():
        length, *rest = Path("lengths").read_text().split()
        Path("lengths").write_text(" ".join(rest))
        return Counter(int(length))

    with assembled(algo, make, n_envs=4, vec_env="ray", n_workers=2) as loop:
        steps = gather(loop, 2)
        site.doomed[1] = [during]
        steps += gather(loop, 3)
    assert "the worker of envs 2 to 3 was lost. Another takes" in capsys.readouterr().err
    assert [step.valid.tolist() for step in steps[1:4]] == [
        [1, 1, 1, 1],
        [1, 1, 0, 0],
        [1, 1, 1, 1],
    ]
    assert steps[-1].next_observations[VECTOR].ravel().tolist() == [5, 5, 2, 2]
    assert loop.collector.timesteps == 18
    if algo == "ppo":
        batch = loop.agent.rollout.take()
        assert (batch.ended[1].tolist(), batch.terminated[1].tolist()) == (
            [0, 0, 1, 1],
            [0, 0, 1, 0],
        )
        assert batch.bootstrap_inputs[VECTOR][0] == 2
    else:
        data = loop.agent.replay.export()
        assert (data.next_observations[VECTOR] - data.observations[VECTOR] == 1).all()
        assert data.ended[-4:].tolist() == [0, 1, 0, 1]
        assert not data.terminated[-4:].any()


def test_a_replacement_gets_the_masks_and_the_curriculum(site):
    def lose(training):
        training.set_env_attr("length", 3)
        site.doomed[0] = ["step"]

    options = {"n_envs": 2, "vec_env": "ray", "action_mask": True, "callback": At(4, lose)}
    run = train("ppo", lambda: Guarded(SEEN["mode"], MIXED), 30, **options)
    assert {row["length"] for row in table(run.path, "episodes")} == {"3"}


def test_a_worker_that_is_lost_again_and_again_ends_the_run(site):
    site.doomed[1] = ["step"] * 9
    with pytest.raises(rollick.TrainingError, match=r"env 1 .* its process was lost"):
        train("ppo", Counter, n_envs=2, vec_env="ray")


def test_a_worker_that_dies_leaves_a_saved_run_and_nothing_else():
    before = psutil.Process().children()
    message = "failed at step 37: the worker of envs 0 to 2 died with exit status 7"
    with pytest.raises(rollick.TrainingError, match=message):
        train("a2c", lambda: Faulty("die"), n_envs=3, vec_env="subproc", n_workers=1)
    assert psutil.Process().children() == before
    assert rollick.resume("logs/a2c/Faulty_1", env=Counter, vec_env="dummy").timesteps == 201


class Stuck(Counter):
    def step(self, action):
        if self.count == 2:
            time.sleep(600)
        return super().step(action)


@pytest.mark.slow
def test_a_worker_that_hangs_is_warned_of_and_timed_out(monkeypatch, capsys):
    monkeypatch.setattr("rollick.envs.vector.workers._SECONDS_BEFORE_A_WARNING", 0)

    def impatient(training):
        training.curriculum._envs._hosts._timeout = 1.5

    with pytest.raises(
        rollick.TrainingError, match=r"at step 3: its process has not answered in 1.5 s"
    ):
        train("ppo", Stuck, vec_env="subproc", worker_timeout=600, callback=At(2, impatient))
    assert "the worker of env 0 has not answered" in capsys.readouterr().err
    assert (
        rollick.resume("logs/ppo/Stuck_1", env=Counter, vec_env="dummy", callback=[]).timesteps
        == 200
    )


def test_a_value_that_cannot_reach_a_worker_is_refused_and_the_workers_go_on():
    with assembled("ppo", Counter, vec_env="subproc") as loop:
        with pytest.raises(rollick.InputError, match="set_env_attr: the value cannot be sent"):
            loop.training.set_env_attr("length", threading.Lock())
        assert loop.training.get_env_attr("length") == [3]


def test_a_remote_worker_serves_only_whoever_knows_its_secret(monkeypatch):
    monkeypatch.setattr(Worker, "answer", lambda _, *message: (None, message))
    worker = RemoteWorker()
    _, address = worker.begin(lambda: "127.0.0.1", "make")
    serving = threading.Thread(target=worker.serve, args=[b"right"], daemon=True)
    serving.start()

    def ask(secret):
        with socket.create_connection(address) as link:
            link.sendall(secret)
            channel = Channel(link.makefile("rb"), link.makefile("wb"))
        with contextlib.closing(channel):
            channel.send(("call", 7))
            return channel.receive()

    with pytest.raises(ChannelClosed):
        ask(b"wrong")
    assert ask(b"right") == (None, ("call", 7))
    serving.join()
    with pytest.raises(ConnectionRefusedError):
        ask(b"right")


@pytest.mark.parametrize("value", [0, "all", 1.5])
def test_n_workers_is_a_number_or_a_word(value):
    with pytest.raises(rollick.InputError, match=r"n_workers: .* is not auto, each or a number"):
        settings_for(n_workers=value)


ON_RAY = """
import pathlib, time, ray, rollick, probes

class Nodes(probes.Counter):
    @property
    def node(self):
        return ray.get_runtime_context().get_node_id()

class Wait(rollick.Callback):
    def on_step(self, training):
        if training.timesteps == 40:
            print(len(set(training.get_env_attr("node"))), flush=True)
            while not pathlib.Path("killed").exists():
                time.sleep(0.1)
        if training.timesteps >= 200:
            print("done", flush=True)
            time.sleep(0.2)

options = {"n_envs": 4, "vec_env": "ray", "n_steps": 8, "eval_freq": -1}
rollick.train("ppo", lambda: Nodes(7), callback=Wait(), **options)
"""


@pytest.mark.slow
def test_a_run_on_ray_outlives_a_node_and_saves_at_a_signal(two_nodes):
    cluster, second = two_nodes
    process = launch("-c", ON_RAY, env={"RAY_ADDRESS": cluster.address})
    try:
        assert process.stdout.readline() == "2\n"
        cluster.remove_node(second)
        Path("killed").touch()
        assert process.stdout.readline() == "done\n"
        process.send_signal(signal.SIGTERM)
    finally:
        _, _, errors = finish(process)
        print(errors)
    assert errors.count("Another takes its place") == 1
    assert "interrupted, and saved" in errors
    episodes = table("logs/ppo/Nodes_1", "episodes")
    assert {(row["return"], row["length"]) for row in episodes} == {("7.0", "7")}
    assert {row["env"] for row in episodes[-4:]} == {"0", "1", "2", "3"}
