"""The user's own values in the logs: `info_keywords` and `training.record`."""

import copy
import dataclasses
import json
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick.cli.main import main

from helpers import At, assert_same_run, slow, table, train
from probes import Counter


class Shop(Counter):
    """`stockouts` is ten times the step's number. Its last step also has the `extra` entries."""

    def __init__(self, length=3, extra=None):
        super().__init__(length)
        self.extra = extra or {}

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"stockouts": 10 * self.count, **(self.extra if result[2] else {})}


class Varying(Shop):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.integers(2, 7)
        self.extra = {"odd": self.length} if self.length % 2 else {}
        return result


gymnasium.register("lab/Shop-v0", Shop)


def column(run, name, key):
    return [float(row[key]) if row[key] else None for row in table(run.path, name)]


def hooks(**methods):
    own = {name: staticmethod(method) for name, method in methods.items()}
    return type("Hooks", (rollick.Callback,), own)()


@pytest.mark.parametrize("vec_env", ["dummy", slow("subproc")])
def test_info_reaches_each_table_and_callback(vec_env):
    seen = []
    watcher = hooks(on_episode=lambda training, episode: seen.append(episode))
    options = {"eval_freq": 32, "eval_env_kwargs": {"length": 5}, "callback": watcher}
    run = train("ppo", Shop, 32, n_envs=2, vec_env=vec_env, info_keywords="stockouts", **options)
    assert column(run, "episodes", "stockouts") == [30] * 10
    assert column(run, "metrics", "stockouts") == [30]
    assert column(run, "evaluations", "stockouts") == [50]
    assert (seen[0].info, run.evaluation.info) == ({"stockouts": 30}, {"stockouts": 50})
    assert copy.deepcopy(seen[0]).info == {"stockouts": 30}


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_users_vector_env_gives_each_copys_last_info(mode):
    makers = [lambda: Shop(3, {"rare": 7}), lambda: Shop(5)]
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    run = train("ppo", envs, 30, info_keywords=["stockouts", "rare"])
    rows = {(row["env"], row["stockouts"], row["rare"]) for row in table(run.path, "episodes")}
    assert rows == {("0", "30", "7"), ("1", "50", "")}


def test_released_programs_still_build_and_unpack_the_results():
    index, total, length, success = episode = rollick.Episode(0, 1.5, 2, None)
    assert (index, total, length, success) == episode and episode.info == {}
    evaluation = rollick.Evaluation(1.0, 0.0, 2.0, None, 1, (1.0,), (2,))
    assert evaluation in {dataclasses.replace(evaluation)} and evaluation.info == {}


def test_kinds_of_value_and_one_warning_for_each_that_is_no_number(capsys):
    numbers = {"a": np.float32(0.5), "b": torch.tensor(2), "c": np.array([3.0]), "d": np.True_}
    others = {"text": "7", "list": np.ones(2), "nan": np.nan, "none": None}
    options = {"env_kwargs": {"extra": numbers | others}, "eval_freq": 8}
    run = train("ppo", Shop, 16, info_keywords=[*numbers, *others, "stokouts"], **options)
    expected = {"a": 0.5, "b": 2, "c": 3, "d": 1} | dict.fromkeys([*others, "stokouts"])
    assert run.evaluation.info == expected
    assert {key: column(run, "episodes", key)[0] for key in expected} == expected
    errors = capsys.readouterr().err
    assert errors.count("Warning") == 5 and "has '7' for 'text'" in errors
    assert "Its keys are: stockouts, a, b" in errors and "Did you mean stockouts?" in errors


def test_means_are_over_the_episodes_that_have_the_key():
    run = train("ppo", Varying, 48, info_keywords=["odd"])
    odd = [length for length in column(run, "episodes", "length") if length % 2]
    assert column(run, "metrics", "odd")[-1] == pytest.approx(np.mean(odd))


def test_compiled_environments_have_no_info():
    with pytest.raises(rollick.InputError, match="compiled have no info; use vec_env=dummy"):
        train("ppo", "CartPole-v1", vec_env="compiled", info_keywords=["x"])


def test_evaluate_and_its_command(capfd):
    run = train("ppo", "lab/Shop-v0", 16, info_keywords=["stockouts"])
    policy = rollick.load(run.path)
    assert "stockouts 30," in str(rollick.evaluate(policy))
    assert rollick.evaluate(policy, info_keywords=[]).info == {}
    for words, info in [
        ("eval", {"stockouts": 30}),
        ("enjoy --no-render -n 4", {"stockouts": 30}),
        ("eval --env-kwargs extra.cost:2 --info-keywords cost none", {"cost": 2, "none": None}),
    ]:
        command, *flags = words.split()
        assert main([command, str(run.path), "--json", *flags]) == 0
        assert json.loads(capfd.readouterr().out)["info"] == info


@pytest.mark.parametrize(
    "given",
    [
        {"monitor_kwargs": "dict(info_keywords=('stockouts',), allow_early_resets=True)"},
        {"vec_env_wrapper": {"stable_baselines3.VecMonitor": {"info_keywords": ["stockouts"]}}},
    ],
)
def test_the_zoos_spellings(given):
    assert column(train("ppo", Shop, 16, **given), "episodes", "stockouts") == [30] * 5


def test_rounds_of_pretraining_have_the_means():
    data = rollick.collect(None, "lab/Shop-v0", 30).path
    options = {"pretrain_buffer": data, "pretrain": {"n_steps": 1, "n_iterations": 1}}
    run = train("ppo", Shop, 0, info_keywords=["stockouts"], **options)
    assert column(run, "pretraining", "stockouts") == [30]


class Recorder(rollick.Callback):
    def on_step(self, training):
        if training.timesteps % 10 == 0:
            training.record("step", np.int64(training.timesteps))

    def on_episode(self, training, episode):
        training.record("twice", 2 * episode.length)

    def on_update(self, training, metrics):
        if training.updates > 1:
            training.record("late", torch.tensor(training.updates / 2))

    def on_evaluation(self, training, evaluation):
        training.record("score", evaluation.mean_return)

    def on_end(self, training):
        training.record("last", training.timesteps)


def test_what_is_recorded_goes_to_the_next_rows_and_to_tensorboard():
    options = {"eval_freq": 24, "tensorboard_log": "board", "info_keywords": ["stockouts"]}
    run = train("ppo", Shop, 48, callback=Recorder(), **options)
    assert column(run, "metrics", "timesteps") == [16, 32, 48, 48]
    assert column(run, "metrics", "step") == [10, 30, 40, None]
    assert column(run, "metrics", "late") == [None, 1, 1.5, None]
    assert column(run, "metrics", "last") == [None, None, None, 48]
    assert column(run, "evaluations", "step") == [20, 40]
    assert column(run, "evaluations", "score") == [3, 3]
    assert column(run, "episodes", "twice") == [6] * 16
    assert "step" not in table(run.path, "episodes")[0]
    events = EventAccumulator("board/ppo/Shop_1").Reload()
    for tag, points in {
        "train/late": [(32, 1), (48, 1.5)],
        "eval/score": [(24, 3), (48, 3)],
        "eval/stockouts": [(24, 30), (48, 30)],
    }.items():
        assert [(each.step, each.value) for each in events.Scalars(tag)] == points


def test_weights_and_biases_gets_both():
    with mock.patch.dict("sys.modules", wandb=(wandb := mock.Mock())):
        train("ppo", Shop, 16, track=True, callback=Recorder(), info_keywords=["stockouts"])
    row = wandb.init().log.call_args_list[0].args[0]
    assert (row["timesteps"], row["train/stockouts"], row["train/step"]) == (16, 30, 10)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("a", "high", "must be one number"), ("a", np.ones(2), "array's mean"), (" ", 1, "the name")],
)
def test_record_refuses(name, value, message):
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", Shop, callback=lambda training: training.record(name, value))


def test_recording_without_rows_of_metrics_gets_a_warning(capsys):
    train("ppo", Shop, 16, log_interval=-1, callback=lambda training: training.record("a", 1))
    assert "no metrics hold what was recorded: a" in capsys.readouterr().err


def test_names_never_replace_a_column_and_stay_text(capfd):
    extra = {"length": 0.5, "Return": 1, "entropy": 2, "=1+1": 3, "<b>$x_</b>": 4, "$tensor": 5}
    recorded = {"entropy": 6, "timesteps": 7, "Level": 8, "level": 9, 'a,"b"\n;@c': 10}
    callback = hooks(on_step=lambda training: [*map(training.record, recorded, recorded.values())])
    options = {"env_kwargs": {"extra": extra}, "callback": callback}
    run = train("ppo", "lab/Shop-v0", 16, info_keywords=[*extra], eval_freq=16, **options)
    rollick.resume(run.path, 32, **options)
    columns = ["info_length", "info_Return", "info_entropy", "'=1+1", "<b>$x_</b>", "$tensor"]
    columns += ["recorded_entropy", "recorded_timesteps", "Level", "recorded_level", 'a,"b" ;\'@c']
    assert [column(run, "metrics", name)[1] for name in columns] == [0.5, *range(1, 11)]
    assert column(run, "metrics", "entropy")[1] < 0.7
    assert column(run, "episodes", "length") == [3] * 10

    assert main(["report", "logs", "-o", "report.html"]) == 0
    page = Path("report.html").read_text()
    assert '<td>&lt;b&gt;$x_&lt;/b&gt;</td><td>ppo</td><td class="number">4</td>' in page
    assert '<td>level</td><td>ppo</td><td class="number">8</td>' in page
    assert "<b>" not in page and "Warning" not in page + capfd.readouterr().err


def test_resuming_gives_the_same_tables(capsys):
    options = {"info_keywords": ["stockouts", "odd"], "eval_freq": 40, "n_envs": 2}
    straight = train("ppo", Varying, 128, callback=Recorder(), **options)
    run = train("ppo", Varying, 128, callback=[Recorder(), At(12)], **options)
    for stop in (42, 64, 200, 200):
        rollick.resume(run.path, env=Varying, callback=[Recorder(), At(stop)])
    assert "The table" not in capsys.readouterr().err
    assert_same_run(straight.path, run.path)
    assert table(straight.path, "evaluations") == table(run.path, "evaluations")
