"""Runs that have logged data, and no environment until they go online."""

import functools
import json
import shlex
import signal
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import rollick
from rollick.cli.main import main
from rollick.kernels import statistics
from rollick.runs.folder import read_settings
from rollick.runs.settings import requested_settings
from rollick.training.pretraining import Pretraining

from helpers import QUIET, table, weights

COLUMNS = {"observations": ["t1", "t2"], "actions": ["valve"], "rewards": "r", "episodes": "batch"}
SHORT = {"n_iterations": 2, "n_steps": 10, "batch_size": 16, "fqe_steps": 0}
FLAGS = (
    "--seed 0 -params net_arch:[16] --pretrain-params n_iterations:1 n_steps:5 batch_size:16 "
    "fqe_steps:0"
)
NAMING = "columns.observations:t1,t2 columns.actions:valve columns.rewards:r columns.episodes:batch"


class Plant(gymnasium.Env):
    """A pressure in pascals, and a capacitance in farads."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions=None):
        self.action_space, self.taken = actions or spaces.Box(0, 100, (1,), np.float64), []

    def observe(self):
        return np.float32([101_325, 0] + self.np_random.uniform(-1, 1, 2) * [5, 1e-6])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        self.taken.append(action)
        return self.observe(), 1.0, False, len(self.taken) % 10 == 0, {}


def log(**changes):
    """The valve is at 50 + 10 x + 10 y, where those are the two readings from -1 to 1."""
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    columns = {"t1": 101_325 + 5 * x, "t2": 1e-6 * y, "valve": 50 + 10 * x + 10 * y}
    return columns | {"r": 1000 * x, "batch": np.arange(400) // 20} | changes


def train(algo="iql", data=None, columns=COLUMNS, pretrain=None, **settings):
    return rollick.train(
        algo,
        None,
        pretrain_buffer=log() if data is None else data,
        pretrain=SHORT | {"columns": columns} | (pretrain or {}),
        **QUIET | {"net_arch": [16]} | settings,
    )


def command(line, capfd):
    status = main([*shlex.split(line), "--json"])
    output, errors = capfd.readouterr()
    return json.loads(output) if status == 0 else errors


@pytest.mark.learning
def test_a_clone_of_a_csv_acts_and_exports_in_the_datas_own_units(capfd):
    pd.DataFrame(log()).drop(columns="r").to_csv("plant.csv", index=False)
    options = {"strategy": "bc", "n_steps": 400, "batch_size": 64, "fqe_steps": 10}
    run = train("td3bc", "plant.csv", COLUMNS | {"rewards": None}, options, learning_rate=3e-3)
    assert (run.path.name, run.timesteps, run.evaluation) == ("plant_1", 0, None)
    assert read_settings(run.path / "settings.yaml")["pretrain"]["fqe_steps"] == 0
    readings = np.float32([[101_327.5, 5e-7], [101_327.5, -5e-7], [101_322.5, -5e-7]])
    actions = rollick.load(run.path).predict(readings)[0]
    assert actions.ravel() == pytest.approx([60, 50, 40], abs=1.5)
    command(f"export {run.path}", capfd)
    model = onnxruntime.InferenceSession("policy.onnx")
    exported = model.run(None, {model.get_inputs()[0].name: readings})[0]
    np.testing.assert_allclose(exported, actions, atol=0.05)


@pytest.mark.parametrize(
    "algo", ["iql", "td3bc", "sac", "tqc", "td3", "ddpg", "td7", "crossq", "dqn", "qrdqn"]
)
def test_each_learner_pretrains_and_then_goes_online_within_wider_bounds(algo):
    is_discrete = algo.endswith("dqn")
    data = log(valve=np.arange(400) % 2 + 1) if is_discrete else log()
    env = Plant(spaces.Discrete(4) if is_discrete else None)
    options = {"batch_size": 16, "backend": "torch", "learning_starts": 10, "buffer_size": 100}
    run = train(algo, data, pretrain={"critic_warmup": 0 if is_discrete else 12}, **options)
    before = weights(run.path)
    assert rollick.evaluate(rollick.load(run.path), env, 1).mean_return == 10
    assert rollick.resume(run.path, 32, env=env).timesteps == 32
    assert (weights(run.path) != before).any()
    assert data["valve"].min() - 1e-4 <= np.min(env.taken)
    assert np.max(env.taken) <= data["valve"].max() + 1e-4


@pytest.mark.parametrize("algo", ["iql", "td3bc"])
def test_the_rewards_unit_does_not_change_the_policy(algo):
    def learned(unit):
        run = train(algo, log(r=log()["r"] * unit), pretrain={"holdout": 0}, learning_rate=0.01)
        assert rollick.resume(run.path).timesteps == 0
        return rollick.load(run.path).predict([[101_327, 0], [101_321, 5e-7]])[0]

    for unit in (1e-10, 1e4):
        np.testing.assert_allclose(learned(unit), learned(1e-3), atol=0.01)


def test_going_online_leaves_the_policy_as_it_was(capsys):
    run, reading = train(), Plant().reset(seed=0)[0]
    before = rollick.load(run.path).predict(reading)[0]
    rollick.resume(run.path, env=Plant, verbose=1)
    assert "The policy keeps its action space" in capsys.readouterr().err
    assert rollick.load(run.path).predict(reading)[0] == before
    heir = rollick.train("iql", Plant, trained_agent=run.path, n_timesteps=0, **QUIET)
    assert rollick.load(heir.path).predict(reading)[0] == pytest.approx(before, abs=0.05)
    for actions in (spaces.Box(45, 100, (1,)), spaces.Discrete(100), spaces.Box(0, 100, (2,))):
        with pytest.raises(rollick.InputError, match="the policy's action space is"):
            rollick.resume(run.path, 10, env=Plant(actions))


@pytest.mark.parametrize("kind", ["file", "frame"])
def test_a_stopped_run_resumes_exactly_without_its_data(kind, monkeypatch, capsys):
    data = pd.DataFrame(log())
    if kind == "file":
        data.to_parquet(data := "log.parquet")
    straight = train("sac", data)
    learn = Pretraining.learn
    with monkeypatch.context() as patch, pytest.raises(rollick.Interrupted) as stopped:
        patch.setattr(
            Pretraining, "learn", lambda x: learn(x) or signal.raise_signal(signal.SIGINT)
        )
        train("sac", data)
    run = stopped.value
    assert f"To go on: rollick resume {run.path}" in capsys.readouterr().err
    assert len(table(run.path, "pretraining")) < 2
    Path("log.parquet").unlink(missing_ok=True)
    assert len((run.path / "settings.yaml").read_text()) < 5000
    rollick.resume(run.path)
    np.testing.assert_array_equal(weights(run.path), weights(straight.path))
    with pytest.raises(rollick.InputError, match=r"No such file|Pass pretrain_buffer= again"):
        rollick.train(conf_file=straight.path / "settings.yaml")


def test_defaults_without_an_environment():
    def resolved(algo, env=None, **given):
        return requested_settings(algo, env, None, {"pretrain_buffer": "log.csv"} | given)

    sac, iql = resolved("sac"), resolved("iql", pretrain={"holdout": 0})
    assert (sac.n_timesteps, sac.normalize.norm_obs, sac.normalize.norm_reward) == (0, True, True)
    assert (iql.normalize.norm_obs, iql.normalize.norm_reward) == (True, True)
    assert not resolved("iql", normalize=False).normalize.norm_reward
    keys = "holdout", "fqe_steps", "data_share"
    assert [getattr(sac.pretrain, key) for key in keys] == [0.1, 10_000, 0.5]
    assert [getattr(iql.pretrain, key) for key in keys] == [0, 10_000, 0.5]
    online = resolved("sac", "Pendulum-v1").pretrain
    assert [getattr(online, key) for key in keys] == [0, 0, 0]


box = functools.partial(spaces.Box, shape=(1,))


@pytest.mark.parametrize(
    ("algo", "values", "given", "space"),
    [
        ("iql", [0.5, 2], "auto", box(0.5, 2)),
        ("iql", [0.5, 2], {"low": 0}, box(0, 2)),
        ("iql", [0.5, 2], box(-3, 3), box(-3, 3)),
        ("iql", [-1, 0, 1], "auto", spaces.Discrete(3, start=-1)),
        ("iql", [False, True], "auto", spaces.Discrete(2)),
        ("iql", [0, 1], 5, spaces.Discrete(5)),
        ("iql", [0, 1], spaces.Discrete(4, start=-1), spaces.Discrete(4, start=-1)),
        ("iql", [0, 1], "continuous", box(0, 1)),
        ("iql", [0, 2], "discrete", spaces.Discrete(3)),
        ("iql", range(101), "auto", box(0, 100)),
        ("td3bc", [0, 1], "auto", box(0, 1)),
        ("dqn", range(30), "auto", spaces.Discrete(30)),
    ],
)
def test_the_action_space_comes_from_the_user_or_the_data(algo, values, given, space):
    data = log(valve=np.resize(values, 400))
    run = train(algo, data, pretrain={"n_iterations": 0}, action_space=given)
    assert rollick.load(run.path).action_space == space


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_values_too_small_to_standardise_do_no_harm():
    data = log(t2=log()["t2"] * 1e-9, r=log()["r"] * 1e-20)
    assert np.isfinite(rollick.load(train(data=data).path).predict([101_325, 0])[0])


def test_held_out_rows_do_not_reach_the_normalisers():
    data = log(t1=np.where(np.arange(400) < 360, np.resize([1, 3], 400), 1000), batch=np.zeros(400))
    policy = rollick.load(train(data=data, pretrain={"holdout": 0.2}).path)
    assert policy.preprocessor.state()["moments"][statistics.MEAN, 0] == pytest.approx(2, abs=0.01)


def test_constant_columns_do_no_harm(capsys):
    columns = COLUMNS | {"observations": ["t1", "t2", "mode"], "actions": ["valve", "pump"]}
    run = train(data=log(mode=np.full(400, 3.0), pump=np.full(400, 7.5)), columns=columns)
    assert "never vary in components [1]" in capsys.readouterr().err
    policy = rollick.load(run.path)
    same, other = policy.predict(np.float32([[101_325, 0, 3], [101_325, 0, 3.01]]))[0]
    assert same[1] == other[1] == 7.5
    assert same[0] == pytest.approx(other[0], abs=0.05)


def test_nested_and_discrete_observations_and_masks():
    counts = np.arange(40)
    plain = {"actions": counts % 2, "rewards": counts, "terminals": counts % 4 == 3}
    parts = {"goal": np.zeros((40, 2)), "pair": {"0": counts, "1": np.ones((40, 8, 8), np.uint8)}}
    nothing = {"n_iterations": 0}
    policy = rollick.load(train("dqn", plain | {"observations": parts}, {}, nothing).path)
    free = functools.partial(spaces.Box, -np.inf, np.inf)
    pair = spaces.Tuple([free((1,)), spaces.Box(0, 255, (8, 8), np.uint8)])
    assert policy.observation_space == spaces.Dict(goal=free((2,)), pair=pair)
    masked = plain | {"observations": counts % 16, "action_masks": np.ones((40, 4))}
    run = train("iql", masked, {}, observation_space=16, action_space=4, action_mask=True)
    assert rollick.load(run.path).predict(5, action_mask=[0, 0, 0, 1])[0] == 3
    run = train("iql", masked, {}, observation_space=16)
    assert rollick.resume(run.path, 5, env="FrozenLake-v1").timesteps == 5


def test_a_runs_replay_brings_its_spaces_and_its_logged_rows():
    first = train(action_space={"low": 0, "high": 100}, save_replay_buffer=True)
    second = train("td3bc", first.path, {}, {"holdout": 0}, save_replay_buffer=True)
    assert rollick.load(second.path).action_space == box(0, 100)
    sizes = [(run.path / "replay_buffer.safetensors").stat().st_size for run in (first, second)]
    assert sizes[0] == sizes[1] > 18 * 19 * 4 * 6


def test_an_evaluation_environment_scores_each_round():
    run = train(eval_env=Plant, eval_freq=1)
    assert [float(row["mean_return"]) for row in table(run.path, "pretraining")] == [10, 10]
    assert run.evaluation.mean_return == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": COLUMNS | {"rewards": None}}, "no array rewards.* only clone the actions"),
        ({"data": log(valve=np.arange(400) % 2 * 50)}, "only the values 0, 50, .*action_space"),
        ({"action_space": {"low": 40, "high": 100}}, r"row \d+ of valve has .*, outside"),
        ({"action_space": {"low": [0, 0]}}, "action_space has 2 components, but a row has 1"),
        ({"action_space": {"low": 1, "high": 0}}, "low is above high"),
        ({"action_space": spaces.Dict()}, "action_space: .* cannot be used"),
        ({"algo": "dqn"}, "dqn cannot act in the action space of data"),
        ({"action_space": box(-np.inf, np.inf)}, "needs finite bounds.* as it is: none"),
        ({"algo": "ppo"}, "ppo is a policy gradient"),
        ({"n_timesteps": 100}, "no environment to take steps in"),
        ({"eval_env": "train"}, "no environment"),
        ({"capture_video": True}, "Give eval_env"),
        ({"her": True}, "her needs a goal environment"),
        ({"data": np.zeros((5, 5))}, "neither a path nor a mapping"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(rollick.InputError, match=message):
        train(**settings)
    assert not Path("logs").exists()


def test_going_online_warns_that_the_data_had_no_rewards(capsys):
    run = train(columns=COLUMNS | {"rewards": None}, pretrain={"strategy": "bc"})
    assert not capsys.readouterr().err
    rollick.resume(run.path, 5, env=Plant)
    assert "the dataset had no rewards" in capsys.readouterr().err


def test_the_commands(capfd):
    data = np.load(rollick.collect(lambda x: x[:1], "Pendulum-v1", 400, "steps.npz").path)
    columns = dict(zip(("t1", "t2", "t3"), data["observations"].T, strict=True))
    columns |= {
        "valve": data["actions"][:, 0],
        "r": data["rewards"],
        "batch": np.arange(400) // 200,
    }
    pd.DataFrame(columns).to_csv("log.csv", sep=";", decimal=",")
    run = command(f"train -b log.csv {FLAGS} {NAMING.replace('t2', 't2,t3')}", capfd)["run"]
    assert Path(run) == Path("logs/iql/log_1")
    for line in (
        "eval RUN",
        "enjoy RUN",
        "record RUN",
        "collect RUN -n 5 -o a.npz",
        "resume RUN -n 5",
    ):
        assert "no environment" in command(line.replace("RUN", run), capfd)
    assert "no environment" in command(f"tune --algo sac -b log.csv {FLAGS} {NAMING}", capfd)
    assert command(f"eval {run} --env Pendulum-v1 --episodes 1", capfd)["mean_length"] == 200
    assert isinstance(command("report logs", capfd), dict)
    assert command(f"resume {run} --env Pendulum-v1 -n 20 --eval-freq -1", capfd)["timesteps"] == 20
    assert command(f"eval {run} --episodes 1", capfd)["mean_length"] == 200


def test_the_last_line_says_that_the_run_has_pretrained(capfd):
    pd.DataFrame(log()).to_csv("log.csv")
    assert main(shlex.split(f"train -b log.csv {FLAGS} {NAMING}")) == 0
    assert capfd.readouterr().out.splitlines()[-1].startswith("Pretrained in ")


def test_a_sweep_knows_its_runs_again(capfd):
    pd.DataFrame(log()).to_csv("log.csv")
    naming = NAMING.replace("columns.rewards:r", "strategy:bc")
    line = f"sweep --algo iql -b log.csv --n-jobs 1 {FLAGS} fqe_steps:5 {naming}"
    first = command(line, capfd)["runs"]
    assert [row["status"] for row in first] == ["finished"]
    assert command(line, capfd)["runs"] == first


def test_a_released_command_that_left_out_cartpole_still_means_it(capfd):
    rollick.collect(None, "CartPole-v1", 100, "steps.npz")
    rollick.collect(None, "MountainCar-v0", 400, "car.npz")
    for flags, name in [
        ("--algo dqn -b steps.npz", "CartPole-v1_1"),
        ("--algo dqn -b steps.npz --env none", "steps_1"),
        ("--algo dqn -b car.npz", "car_1"),
        ("--algo iql -b steps.npz", "steps_1"),
    ]:
        assert Path(command(f"train {flags} -n 0 {FLAGS}", capfd)["run"]).name == name
