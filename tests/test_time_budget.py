"""`time_budget`, on a clock that only steps and updates move."""

import datetime
import json

import gymnasium
import numpy as np
import pytest
import yaml

import rollick
from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.on_policy.base import OnPolicy
from rollick.algorithms import ALGORITHMS
from rollick.cli.main import main
from rollick.settings.budget import ENDLESS, duration, progress_on
from rollick.studies.report.labels import by_label
from rollick.studies.report.runs import read_runs

from helpers import (
    QUIET,
    SHORT_UPDATES,
    At,
    assert_same_run,
    settings_for,
    slow,
    table,
    weights,
)


class Clock:
    def __init__(self):
        self.now, self.step, self.update = 0.0, 0.01, 0.01

    def make(self, name="Pendulum-v1"):
        def tick(reward):
            self.now += self.step
            return reward

        return gymnasium.wrappers.TransformReward(gymnasium.make(name, max_episode_steps=20), tick)


@pytest.fixture
def clock(monkeypatch):
    clock, learn, update = Clock(), OffPolicy._learn, OnPolicy.update

    def timed_learn(agent, steps, *others, **keywords):
        clock.now += steps * clock.update
        return learn(agent, steps, *others, **keywords)

    def timed_update(agent):
        clock.now += clock.update
        return update(agent)

    monkeypatch.setattr("rollick.clock.now", lambda: clock.now)
    monkeypatch.setattr(OffPolicy, "_learn", timed_learn)
    monkeypatch.setattr(OnPolicy, "update", timed_update)
    return clock


def timed(algo, env, seconds, **settings):
    own = {"learning_rate": "lin_1e-3", "log_interval": 1, "time_budget": seconds}
    return rollick.train(algo, env, **QUIET | SHORT_UPDATES.get(algo, {}) | own | settings)


def stored(run):
    return yaml.safe_load((run.path / "settings.yaml").read_text())


def again(run, env, **settings):
    return rollick.train(env=env, conf_file=run.path / "settings.yaml", **settings)


def rates(run):
    return [float(row["learning_rate"]) for row in table(run.path, "metrics")]


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("1e2", 100),
        ("90s", 90),
        ("5m", 300),
        (" 5 Minutes ", 300),
        ("1.5h", 5400),
        ("1h 30m", 5400),
        (datetime.timedelta(days=1), 86_400),
    ],
)
def test_a_time_is_read_as_people_write_it(given, seconds):
    assert settings_for(time_budget=given).time_budget == seconds
    assert settings_for(time_budget=duration(seconds)).time_budget == seconds


@pytest.mark.parametrize(
    "given", [0, -1, "0m", "-5m", "soon", "5ms", "1:30", "m", "", True, float("inf"), "400d", [5]]
)
def test_a_bad_time_is_refused(given, tmp_path):
    with pytest.raises(rollick.InputError, match=r"time_budget: .* is not a time"):
        rollick.train("ppo", "CartPole-v1", time_budget=given)
    assert not any(tmp_path.iterdir())


def test_time_replaces_the_steps_of_a_lower_source_only():
    assert settings_for(time_budget=5).n_timesteps == ENDLESS
    assert settings_for("ppo", "Acrobot-v1", {"n_timesteps": 7}, time_budget=5).n_timesteps > 7
    assert settings_for(time_budget=5, n_timesteps=7).n_timesteps == 7
    assert settings_for("iql", None, time_budget=5, pretrain_buffer="a.npz").n_timesteps == 0


def test_progress_follows_the_legs():
    legs = [(0, 0.0, 1000), (100, 0.1, 400), (400, 0.5, 500)]
    steps = 0, 50, 100, 250, 400, 450, 500
    expected = [0, 0.05, 0.1, 0.55, 1, 0.75, 1]
    assert [progress_on(legs, step) for step in steps] == pytest.approx(expected)


@pytest.mark.parametrize(
    "algo", [each if each in ("ppo", "dqn", "reinforce") else slow(each) for each in ALGORITHMS]
)
def test_each_algorithm_ends_on_time_with_its_schedule_and_repeats(algo, clock):
    def make():
        return clock.make("CartPole-v1" if "dqn" in algo else "Pendulum-v1")

    run = timed(algo, make, 10, eval_freq=300, eval_episodes=2)
    assert run.seconds == pytest.approx(10, rel=0.05) == clock.now
    assert rates(run) == sorted(rates(run), reverse=True)
    assert rates(run)[-1] < 1e-4 < 9e-4 < rates(run)[0]
    assert run.evaluation is not None
    assert (stored(run)["n_timesteps"], stored(run)["time_budget"]) == (run.timesteps, None)
    clock.step = 1
    assert_same_run(run.path, again(run, make).path)


@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_change_of_speed_moves_the_end(factor, clock):
    change = At(400, lambda training: setattr(clock, "step", 0.01 * factor))
    run = timed("ppo", clock.make, 20, callback=change)
    assert run.seconds == pytest.approx(20, rel=0.05)
    assert rates(run)[-1] < 1e-4


def test_the_last_evaluation_is_within_the_time_though_it_is_the_first(clock):
    run = timed("ppo", clock.make, 10, eval_freq=10_000, eval_episodes=10)
    assert run.seconds == pytest.approx(10, rel=0.05)
    assert run.evaluation.episodes >= 9


def test_an_evaluation_that_cannot_fit_plays_fewer_episodes(clock):
    run = timed("ppo", clock.make, 4, eval_freq=10_000, eval_episodes=100)
    assert run.seconds == pytest.approx(4, rel=0.06)
    assert 1 <= run.evaluation.episodes < 10


def test_steps_that_are_given_too_end_it_sooner(clock):
    run = timed("ppo", clock.make, 1000, n_timesteps=160)
    assert run.timesteps == 160
    assert rates(run) == pytest.approx([1e-3 * (1 - done / 10) for done in range(1, 11)])


def test_a_time_too_short_for_an_update_gets_a_warning(clock, capfd):
    assert timed("ppo", clock.make, 1, n_steps=2048).seconds == pytest.approx(1, rel=0.05)
    assert "time_budget=1 is too small for any update" in capfd.readouterr().err


def test_a_stopped_and_extended_run_keeps_its_time_and_repeats(clock):
    run = timed("sac", clock.make, 6, callback=At(150))
    assert stored(run)["time_budget"] == 6
    run = rollick.resume(run.path, env=clock.make, callback=[])
    assert run.seconds == pytest.approx(6, rel=0.05)
    with pytest.raises(rollick.InputError, match="time_budget is the new total; give more"):
        rollick.resume(run.path, env=clock.make, time_budget=5)
    assert rollick.resume(run.path, env=clock.make).timesteps == run.timesteps
    done = len(rates(run))
    run = rollick.resume(run.path, env=clock.make, time_budget="12s")
    assert run.seconds == pytest.approx(12, rel=0.05)
    assert rates(run)[done] == pytest.approx(5e-4, rel=0.2)
    assert_same_run(run.path, again(run, clock.make).path)


def test_a_long_warm_up_is_cut_short_and_repeats(clock):
    run = timed("ppo", clock.make, 5, curiosity="rnd")
    assert run.seconds == pytest.approx(5, rel=0.05)
    assert stored(run)["pace"]["warm_up_steps"] == 64
    assert_same_run(run.path, again(run, clock.make).path)


def test_a_run_that_was_solved_early_still_has_the_rest_of_its_time(clock):
    run = timed("ppo", clock.make, 5, eval_freq=50, eval_episodes=1, stop_at_return=-1000)
    assert run.timesteps == 50
    run = rollick.resume(run.path, env=clock.make, stop_at_return=None)
    assert run.seconds == pytest.approx(5, rel=0.05)


def test_steps_and_time_extend_each_other(clock):
    run = timed("ppo", clock.make, None, n_timesteps=160)
    run = rollick.resume(run.path, env=clock.make, time_budget=5)
    assert run.seconds == pytest.approx(5, rel=0.05)
    np.testing.assert_array_equal(weights(run.path), weights(again(run, clock.make).path))
    total = 2 * run.timesteps
    assert rollick.resume(run.path, total, env=clock.make).timesteps == total
    assert rates(run)[-1] < 5e-5


def test_a_finished_runs_settings_take_another_time_but_not_by_editing(clock):
    run = timed("ppo", clock.make, 2)
    assert again(run, clock.make, time_budget=4).seconds == pytest.approx(4, rel=0.05)
    (run.path / "settings.yaml").write_text(yaml.safe_dump(stored(run) | {"time_budget": 4}))
    with pytest.raises(rollick.InputError, match="what an earlier time_budget came to"):
        again(run, clock.make)


def test_a_run_without_an_environment_pretrains_for_the_time_and_repeats(clock, capfd):
    data = rollick.collect(None, "Pendulum-v1", 2000, "data.npz").path
    pretrain = {"n_steps": 400, "fqe_steps": 200}
    options = {"pretrain_buffer": data, "pretrain": pretrain, "learning_rate": 1e-3}
    run = timed("iql", None, 20, **options)
    assert run.seconds == pytest.approx(20, rel=0.05)
    *_, last = rows = table(run.path, "pretraining")
    assert len(rows) > 3 and last["estimated_return"]
    assert int(last["gradient_steps"]) == stored(run)["pace"]["pretrain_steps"]
    repeated = again(run, None)
    assert table(repeated.path, "pretraining") == rows
    np.testing.assert_array_equal(weights(run.path), weights(repeated.path))
    online = rollick.resume(run.path, env=clock.make, time_budget=25)
    assert online.timesteps and online.seconds == pytest.approx(25, rel=0.05)

    assert timed("iql", None, 3, **options).seconds == pytest.approx(3, rel=0.1)
    assert "so it is left out" in capfd.readouterr().err


def test_pretraining_leaves_half_of_the_time_to_the_steps_online(clock):
    data = rollick.collect(None, "Pendulum-v1", 400, "data.npz").path
    run = timed("sac", clock.make, 8, pretrain_buffer=data, pretrain={"n_eval_episodes": 0})
    assert stored(run)["pace"]["pretrain_steps"] == pytest.approx(400, abs=25)
    assert run.seconds == pytest.approx(8, rel=0.05)
    assert_same_run(run.path, again(run, clock.make).path)


def test_a_compiled_run_repeats_on_the_real_clock():
    settings = {"vec_env": "compiled", "n_envs": 4, "train_freq": 1}
    run = timed("dqn", "CartPole-v1", 1, **settings)
    assert_same_run(run.path, again(run, None).path)


def test_runs_of_one_time_are_one_method_in_a_report(clock, tmp_path):
    for seed, clock.step in enumerate([0.01, 0.02]):
        timed("ppo", clock.make, 1, seed=seed)
    assert [*map(len, by_label(read_runs([tmp_path])[0]).values())] == [2]


@pytest.mark.slow
def test_a_sweep_knows_its_timed_runs_again_and_a_study_takes_a_time(capfd, tmp_path):
    words = ["--env", "CartPole-v1", "--time", "2s", "--n-jobs", "1"]
    for _ in range(2):
        assert main(["sweep", "--algo", "ppo", *words]) == 0
    assert "1 finished already" in capfd.readouterr().err
    assert main(["tune", "--algo", "ppo", "--n-trials", "1", "--n-evaluations", "4", *words]) == 0
    (best,) = tmp_path.glob("logs/**/best.yaml")
    assert yaml.safe_load(best.read_text())["time_budget"] == 2


def test_the_flag_shows_the_time(clock, capfd):
    flags = ["--env", "Pendulum-v1", "--time", "3s", "--json", "--eval-freq", "-1"]
    params = ["-params", "net_arch:[8]", "batch_size:8", "num_threads:1"]
    assert main(["train", "--algo", "sac", *flags, *params]) == 0
    output, errors = capfd.readouterr()
    assert json.loads(output)["seconds"] == pytest.approx(3, rel=0.05)
    assert "steps in 3s of 3s" in errors
