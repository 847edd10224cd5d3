"""Datasets: reading what people save, refusing what is wrong, and recording."""

import functools
import itertools
import json
import pickle
import shlex
import signal
from contextlib import closing
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors.numpy import load_file, save_file

import rollick
from rollick.arrays import VECTOR
from rollick.cli.main import main
from rollick.data.replay import Replay
from rollick.envs.building import build_envs
from rollick.offline.datasets import read_dataset

from helpers import assembled, gather, train
from probes import Counter, Faulty, Sampler

LINE = functools.partial(Sampler, spaces.Box(0, 9, (1,)), spaces.Box(-2, 2, (1,)))
NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (3, 8, 9), np.uint8),
    rest=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-1, 1, (2, 2))]),
)


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def clean():
    """An episode that terminates after 2 steps, and one that is cut off after 3."""
    counts = np.float32([[0], [1], [0], [1], [2]])
    return {
        "observations": counts,
        "actions": np.float32([[-2], [2], [0], [1], [-1]]),
        "rewards": np.float32([1, 2, 3, 4, 5]),
        "next_observations": counts + 1,
        "terminals": np.arange(5) == 1,
        "timeouts": np.arange(5) == 4,
    }


def read(source, env=LINE):
    if isinstance(source, dict):
        np.savez("data.npz", **{name: each for name, each in source.items() if each is not None})
        source = "data.npz"
    with closing(build_envs(env)) as envs:
        return read_dataset(str(source), envs)


def assert_equal(first, second):
    np.testing.assert_equal(tuple(first), tuple(second))


def test_data_as_people_save_it_reads_like_clean_data():
    wanted, messy = read(clean()), {name: each.astype(">f8") for name, each in clean().items()}
    messy |= {"rewards": messy["rewards"][:, None], "actions": messy["actions"][:, 0] * (1 + 1e-7)}
    messy |= {"terminations": messy.pop("terminals").astype(int), "infos": np.array([{}, None])}
    np.savez_compressed("messy.npz", **messy)
    save_file(clean(), "clean.safetensors")
    assert wanted.ended.tolist() == [False, True, False, False, True]
    assert_equal(read("clean.safetensors"), wanted)
    ours = read("messy.npz")
    np.testing.assert_allclose(ours.actions, wanted.actions, rtol=1e-6)
    assert_equal(ours._replace(actions=wanted.actions), wanted)


def renamed(**names):
    return {names.get(name, name): each for name, each in clean().items()}


@pytest.mark.parametrize(
    "names",
    [
        {"observations": "obs", "next_observations": "next_obs", "actions": "acts"},
        {"rewards": "reward", "terminals": "terminated", "timeouts": "truncated"},
    ],
)
def test_other_tools_names_read_like_ours(names):
    assert_equal(read(renamed(**names)), read(clean()))


@pytest.mark.parametrize(
    ("name", "given", "advice"),
    [
        ("observations", "x", ""),
        ("observations", "terminal_observations", ""),
        ("actions", "next_actions", ""),
        ("rewards", "returns", ""),
        ("observations", "states", "If states is that, rename it. "),
        ("observations", "obsevations", "If obsevations is that, rename it. "),
        ("actions", "Actions", "If Actions is that, rename it. "),
        ("terminals", "dones", "dones may mark time limits too: .* as timeouts. "),
    ],
)
def test_only_an_array_that_could_be_the_missing_one_is_suggested(name, given, advice):
    with pytest.raises(rollick.InputError, match=f"no array {name}. {advice}Its arrays are"):
        read(renamed(**{name: given}))


def test_an_optional_array_under_a_wrong_name_gets_a_warning(capsys):
    read(clean() | {"timeouts": None, "next_observations": None, "next_actions": np.zeros(5)})
    assert not capsys.readouterr().err
    read(renamed(timeouts="time_outs", next_observations="next_states"))
    warnings = capsys.readouterr().err
    assert "If time_outs is that" in warnings and "If next_states is that" in warnings


@pytest.mark.parametrize("name", ["data.npz", "lab/halves-v0"])
def test_fractions_in_a_box_of_whole_numbers_come_back_as_they_were(name):
    class Halves(Counter):
        observation_space = spaces.Box(0, 9, (1,), np.int64)

        def observe(self):
            return np.array([self.count / 2])

    rollick.collect(None, Halves, 3, name)
    assert read(name, Halves).observations[VECTOR].tolist() == [[0], [0.5], [1]]


def test_a_controller_may_give_tensors_with_a_gradient():
    rollick.collect(lambda _: torch.ones(1, requires_grad=True) / 2, LINE, 3, "data.npz")
    assert np.load("data.npz")["actions"].tolist() == [[0.5]] * 3


def test_missing_successors_come_from_the_next_row():
    data = read(clean() | {"next_observations": None})
    assert data.rewards.tolist() == [1, 2, 3, 4]
    assert data.next_observations[VECTOR][[0, 2, 3], 0].tolist() == [1, 1, 2]
    assert (data.terminated.tolist(), data.ended.tolist()) == ([0, 1, 0, 0], [0, 1, 0, 1])
    bare = clean() | {"next_observations": None, "timeouts": None, "terminals": np.zeros(5)}
    limited = read(bare, lambda: gymnasium.wrappers.TimeLimit(LINE(), 2))
    assert (limited.rewards.tolist(), limited.ended.tolist()) == ([1, 3], [1, 1])


def test_shuffled_rows_are_not_chained():
    data = read(
        {name: each[[3, 0, 2, 1, 4]] for name, each in clean().items()} | {"timeouts": None}
    )
    assert data.ended.tolist() == [1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("observations", np.zeros((5, 2)), r"each row of observations has shape \(2,\)"),
        ("actions", np.zeros(4), "actions has 4 rows, but rewards has 5"),
        ("rewards", [0, 0, np.nan, 0, 0], "row 2 of rewards has nan"),
        ("next_observations", [0, 0, 0, 1e99, 0], "row 3 of next_observations has 1e"),
        ("actions", [0, 2.1, 0, 0, 0], "row 1 of actions has 2.1, outside"),
        ("terminals", [0, 0, 0, 0, 2], "row 4 of terminals has 2"),
        ("rewards", np.zeros(0), "rewards is empty"),
        ("rewards", list("abcde"), "not numbers"),
        ("terminals", None, "no array terminals"),
        ("actions", np.array([{}] * 5), "actions is a pickle"),
    ],
)
def test_wrong_arrays_are_named(name, values, message):
    with pytest.raises(rollick.InputError, match=message):
        read(clean() | {name: values})


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def test_bad_files_are_refused_before_training_and_nothing_in_them_runs():
    np.savez("whole.npz", **clean())
    save_file(clean(), "whole.safetensors")
    np.savez("objects.npz", **clean() | {"rewards": np.array([Bomb()])})
    torch.save(Bomb(), "torch.npz")
    Path("pickle.npz").write_bytes(pickle.dumps(Bomb()))
    Path("empty.npz").touch()
    Path("text.npz").write_text("observations,actions\n")
    for suffix in ("npz", "safetensors"):
        Path(f"cut.{suffix}").write_bytes(Path(f"whole.{suffix}").read_bytes()[:-9])
    messages = dict.fromkeys(["objects.npz", "torch.npz", "pickle.npz"], "pickle") | {
        "empty.npz": "is empty",
        "text.npz": "not an .npz",
        "cut.npz": "cut off",
        "cut.safetensors": "cut off",
        "absent.npz": "No such file",
        "lab/absent-v0": "minari download lab/absent-v0",
        ".": "neither a run nor",
    }
    for source, message in messages.items():
        with pytest.raises(rollick.InputError, match=message):
            train("sac", LINE, pretrain_buffer=source)
    assert not Path("exploded").exists()
    assert not Path("logs").exists()


@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=-1), spaces.Box(-1, 3, (2,))])
def test_every_format_gives_back_what_the_environment_gave(actions):
    env, seen = functools.partial(Sampler, NESTED, actions), []
    actions.seed(0)
    choices = [actions.sample() for _ in range(15)]

    def controller(observation):
        seen.append(observation)
        return choices[(len(seen) - 1) % 15]

    made = [
        rollick.collect(controller, env, 15, to) for to in ("a.npz", "b/b.safetensors", "lab/c-v0")
    ]
    assert [(each.timesteps, each.episodes) for each in made] == [(15, 2)] * 3
    file = np.load("a.npz")
    np.testing.assert_array_equal(file["actions"], choices)
    np.testing.assert_array_equal(
        file["observations/camera"], [each["camera"] for each in seen[:15]]
    )
    np.testing.assert_array_equal(
        file["observations/rest/0"], [each["rest"][0] for each in seen[:15]]
    )
    assert np.flatnonzero(file["terminals"]).tolist() == [5, 11]
    assert np.flatnonzero(file["timeouts"]).tolist() == [14]
    assert minari.load_dataset("lab/c-v0").total_steps == 15
    for source in ("b/b.safetensors", "lab/c-v0", made[2].path, made[2].path / "data"):
        assert_equal(read(source, env), read("a.npz", env))


def test_a_minari_dataset_that_would_build_its_environment_is_refused():
    path = rollick.collect(None, LINE, 6, "lab/d-v0").path / "data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(rollick.InputError, match="would run code"):
        read("lab/d-v0")


def test_a_runs_replay_is_a_dataset_in_the_environments_units():
    make = functools.partial(Sampler, spaces.Box(0, 9, (1,)), spaces.Box(1, 5, (1,)))
    run = train("td3", make, 100, n_envs=2, buffer_size=60, save_replay_buffer=True)
    data = read(run.path, make)
    assert 48 <= data.size < 60
    np.testing.assert_allclose(data.rewards, np.tanh(data.actions[:, 0]), rtol=1e-6)
    assert_equal(read(run.path / "replay_buffer.safetensors", make), data)
    with pytest.raises(rollick.InputError, match="ppo keeps no replay"):
        read(train("ppo", make, 0).path, make)


@pytest.mark.parametrize(("size", "frame_stack"), [(1000, 1), (17, 1), (17, 3)])
def test_extending_a_replay_equals_adding_step_by_step(size, frame_stack):
    options = {"buffer_size": size, "frame_stack": frame_stack, "prioritized_replay": True}
    with assembled("dqn", Counter, **options) as loop:
        gather(loop, 30)
    wanted, data = (
        loop.agent.replay,
        read(rollick.collect(None, Counter, 6, "six.npz").path, Counter),
    )
    replay = Replay(loop.policy.preprocessor.layout, 1, 1, size, frame_stack, True)
    assert [replay.extend(data) for _ in range(5)] == [6] * 5
    ours, theirs = replay.state(), wanted.state()
    for state in (ours, theirs):
        del state["arrays"]["actions"]
    np.testing.assert_equal(ours, theirs)


def test_collect_from_the_command_line(capfd):
    run = train("sac", "Pendulum-v1", 0).path

    def collect(flags):
        assert main(["collect", *shlex.split(flags), "-n", "300", "--json"]) == 0
        result = json.loads(capfd.readouterr().out)
        assert (result["timesteps"], result["episodes"]) == (300, 1)
        return load_file(result["path"])

    def misses(data):
        return (data["actions"] - rollick.load(run).predict(data["observations"])[0]).std()

    assert misses(collect(f"{run} -o a.safetensors")) < 1e-6
    assert misses(collect(f"{run} -o b.safetensors --noise 0.1")) == pytest.approx(0.2, abs=0.03)
    for flags in (f"{run} --random -o c.safetensors", "--env Pendulum-v1 -o d.safetensors"):
        assert collect(flags)["actions"].std() == pytest.approx(4 / 12**0.5, abs=0.1)
    for flags in (
        f"{run} -o a.safetensors",
        f"{run} -o a.csv",
        "-o e.npz",
        f"{run} -o e.npz --noise -1",
    ):
        assert main(["collect", *flags.split(), "-n", "5"]) == 2


def test_a_recording_that_fails_keeps_its_steps():
    with pytest.raises(rollick.TrainingError, match="the motor is gone"):
        rollick.collect(None, functools.partial(Faulty, "raise", 0, 8), 100, "a.npz")
    assert len(np.load("a.npz")["rewards"]) == 7
    with pytest.raises(rollick.TrainingError, match="gave 2, which is not in Discrete"):
        rollick.collect(lambda observation: int(observation[0]), Counter, 100, "b.npz")
    assert np.load("b.npz")["actions"].tolist() == [0, 1]


def test_a_file_that_appears_during_a_recording_is_not_overwritten():
    def controller(_):
        Path("data.npz").write_text("mine")
        return 0

    with pytest.raises(rollick.TrainingError, match="The data is in"):
        rollick.collect(controller, "CartPole-v1", 10, "data.npz")
    assert Path("data.npz").read_text() == "mine"
    assert len(np.load(next(Path().glob("data.npz-*")))["rewards"]) == 10


def test_arguments_for_a_ready_environment_are_refused():
    with pytest.raises(rollick.InputError, match="already made"):
        rollick.collect(lambda _: 0, Counter(), env_kwargs={"length": 2})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_recording_with_its_steps_saved(number):
    calls = itertools.count()

    def controller(observation):
        if next(calls) == 7:
            signal.raise_signal(number)
        return 0

    with pytest.raises(rollick.Interrupted) as caught:
        rollick.collect(controller, "CartPole-v1", 100, "steps.npz")
    assert caught.value.signal_number == number
    with np.load("steps.npz") as saved:
        assert len(saved["rewards"]) == 7
