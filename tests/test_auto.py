"""`auto`: what it sees in a task, whom it keeps, and the run that it leaves.

Most races here are in one process, on a clock that only the environment moves.
"""

import json
import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium import spaces, wrappers

import rollick
from rollick.api.auto import candidates, ranking
from rollick.api.auto.record import Entry
from rollick.api.auto.request import Request
from rollick.api.auto.survey import Returns, look
from rollick.cli.main import main
from rollick.studies.report.runs import read_runs
from rollick.training.episodes import Episode
from rollick.training.evaluation import summarize

from bit_flipping import BitFlipping
from generate import ACTIONS, IMAGE, NESTED, VECTOR
from helpers import At, assert_same_run, finish, launch, slow, table, weights
from probes import Constant, Guarded, Noise
from suite import in_odd_units


class Clock:
    def __init__(self):
        self.now, self.step = 0.0, 1e-3

    def tick(self, reward):
        self.now += self.step
        return reward

    def timed(self, make, *arguments, **keywords):
        return lambda: wrappers.TransformReward(make(*arguments, **keywords), self.tick)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("rollick.clock.now", lambda: clock.now)
    monkeypatch.setattr("rollick.api.auto.functions.cores", lambda: 1)
    monkeypatch.setattr(ranking, "_SHORTEST_TURN", 1)
    return clock


class Cue(gymnasium.Env):
    """Pays 1 for naming the sign of what it shows."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, pay=float):
        self.pay = pay

    def show(self):
        self.cue = self.np_random.choice([-1.0, 1.0])
        return np.array([self.cue], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        reward = self.pay(action == (self.cue > 0))
        return self.show(), reward, self.steps == 10, False, {}


def auto(env, seconds=12, **settings):
    return rollick.train("auto", env, time_budget=seconds, **{"seed": 0, "verbose": 0} | settings)


def surveyed(env, seconds=100, **settings):
    request = Request.new(env, {}, {"time_budget": seconds, "seed": 0, **settings})
    return look(request.settings), request


def stored(path, name):
    return yaml.safe_load((Path(path) / f"{name}.yaml").read_text())


@pytest.fixture
def two_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "names_for", lambda survey, seconds: ["ppo+short", "ppo"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CartPole-v1", set()),
        ("Pendulum-v1", set()),
        ("CartPoleNoVel-v1", {"hides_state"}),
        ("PendulumNoVel-v1", {"hides_state"}),
        ("MountainCar-v0", {"is_sparse"}),
        ("Taxi-v4", {"has_masks", "has_only_flags", "is_sparse"}),
    ],
)
def test_the_survey_finds_what_a_task_needs(name, expected, clock):
    survey, _ = surveyed(clock.timed(gymnasium.make, name))
    signs = "hides_state", "is_sparse", "has_masks", "has_only_flags", "has_goals", "has_images"
    assert {name for name in signs if getattr(survey, name)} == expected
    assert survey.step_seconds == pytest.approx(1e-3)
    assert survey.can_be_copied


def test_a_reward_that_only_prices_the_action_is_sparse(clock):
    class Effort(Noise):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -float(action @ action), *rest

    assert surveyed(clock.timed(Effort, VECTOR, VECTOR))[0].is_sparse


def test_a_reward_for_staying_alive_is_not_sparse(clock):
    class Survival(Noise):
        def step(self, action):
            return super().step(action)[0], 1.0, self.np_random.random() < 0.1, False, {}

    assert not surveyed(clock.timed(Survival, VECTOR, VECTOR))[0].is_sparse


def test_rewards_far_from_zero_are_not_clipped_alike(clock):
    def clip(pay, length):
        survey, request = surveyed(clock.timed(lambda: wrappers.TimeLimit(Cue(pay), length)))
        return candidates.settings_of("ppo", survey, request).normalize.clip_reward

    assert (clip(float, 1), clip(lambda is_right: 10.0 + is_right, 1)) == (10, 100)


@pytest.mark.parametrize(
    ("length", "copy_seconds", "count"), [(170, 0, 2), (None, 0, 1), (10, 0.05, 2), (10, 0.5, 1)]
)
def test_long_episodes_and_dear_copies_keep_to_the_time(
    length, copy_seconds, count, clock, two_candidates, monkeypatch
):
    def make():
        clock.now += copy_seconds
        return Constant(length or np.inf)

    if count == 1:
        monkeypatch.setattr(candidates, "names_for", lambda survey, seconds: ["ppo+thrifty"])
    assert bool(candidates.why_no_race(surveyed(clock.timed(make), 12)[0], 12)) == (count == 1)
    start, run = clock.now, auto(clock.timed(make))
    assert clock.now - start == pytest.approx(12, rel=0.1)
    assert len(stored(run.path, "auto")["entries"]) == count
    assert stored(run.path, "auto")["entries"][0]["timesteps"] > 1000


def test_goals_put_hindsight_first(clock):
    survey, request = surveyed(clock.timed(BitFlipping))
    assert next(iter(candidates.suitable(survey, request))) == "dqn+her"


def test_units_and_names_change_no_candidate(clock):
    envs = [clock.timed(gymnasium.make, "Pendulum-v1"), clock.timed(in_odd_units, "Pendulum-v1", 9)]
    plain, odd = (
        {name: each.written() for name, each in candidates.suitable(*surveyed(env)).items()}
        for env in envs
    )
    assert plain == odd
    assert len(plain) == 6


@pytest.mark.parametrize("name", ["ppo", "sac", "ppo+curiosity"])
def test_units_hardly_change_what_a_candidate_learns(name, clock):
    def learned(make):
        settings = candidates.settings_of(name, *surveyed(make)).written()
        settings |= {"env": make, "time_budget": None, "n_timesteps": 2100, "eval_freq": -1}
        return weights(rollick.train(**settings | {"preset": "none", "verbose": 0}).path)

    plain = learned(clock.timed(gymnasium.make, "Pendulum-v1"))
    odd = learned(clock.timed(in_odd_units, "Pendulum-v1", 1e-7))
    assert np.corrcoef(plain, odd)[0, 1] > 0.995


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (NESTED, ACTIONS["Mixed Dict"]),
        slow(IMAGE, ACTIONS["Discrete"]),
        slow(spaces.MultiBinary((4, 4, 2)), ACTIONS["Discrete"]),
        slow(VECTOR, spaces.Box(-np.inf, np.inf, (2,))),
        *(slow(VECTOR, each) for each in ACTIONS.values()),
    ],
)
def test_every_candidate_trains_on_any_spaces(observations, actions, clock):
    is_continuous = not hasattr(actions, "n")
    make = clock.timed(Noise if is_continuous else Guarded, observations, actions)
    survey, request = surveyed(make, 12)
    everything = {"is_sparse": True, "hides_state": True}
    found = candidates.suitable(survey, request)
    found |= candidates.suitable(survey.model_copy(update=everything), request)
    found |= candidates.suitable(survey.model_copy(update={"step_seconds": 1}), request)
    for settings in found.values():
        values = settings.written() | {"env": make, "time_budget": None, "n_timesteps": 64}
        assert rollick.train(**values | {"preset": "none", "verbose": 0}).timesteps >= 64


def test_settings_that_are_given_hold_for_every_candidate(clock):
    survey, request = surveyed(clock.timed(Cue), gamma=0.5, normalize={"clip_obs": 3})
    assert [*candidates.suitable(survey, request)] == ["ppo", "dqn", "ppo+memory"]
    found = candidates.suitable(survey, request).values()
    assert {(x.gamma, x.normalize.clip_obs, x.normalize.epsilon) for x in found} == {
        (0.5, 3, 1e-30)
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"time_budget": "soon"}, "time_budget: 'soon' is not a time"),
        ({"n_steps": 8}, "only the settings that every algorithm has"),
        ({"gama": 0.9}, "Did you mean gamma"),
        ({"pretrain_buffer": "log.csv"}, "name a learner such as iql"),
        ({"env": None}, "auto needs an environment"),
        ({"use_sde": True}, "use_sde is for continuous actions"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(given, message, clock, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(**{"algo": "auto", "env": clock.timed(Cue), "time_budget": 12} | given)
    assert not [*tmp_path.glob("logs/auto/*")]


def test_a_sweep_says_why_it_takes_no_auto(capfd):
    assert main(["sweep", "--algo", "auto", "--env", "CartPole-v1"]) == 2
    assert "only `train` takes it" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("count", "workers", "seconds", "sizes"),
    [
        (6, 2, 85, [6, 4, 2]),
        (6, 2, 45, [4, 2]),
        (6, 2, 10, [2]),
        (9, 1, 600, [6, 3, 2, 1]),
        (6, 1, 10, [1]),
        (6, 16, 60, [6]),
    ],
)
def test_as_many_are_tried_as_can_be_judged(count, workers, seconds, sizes):
    assert ranking.round_sizes(count, workers, seconds) == sizes


NOISE = {"std": 10, "episodes": 100, "highest": 30}


def test_noise_drops_nobody_and_a_real_lead_counts(clock):
    def entry(name, mean, played=()):
        latest = summarize([Episode(0, each, 1, None) for each in played]) if played else None
        return Entry(name=name, training=Returns(mean=mean, **NOISE), latest=latest)

    def order(*entries):
        return [each.name for each in ranking.ranked([*entries], survey)]

    survey = surveyed(clock.timed(Cue))[0]
    survey = survey.model_copy(update={"returns": Returns(mean=0, **NOISE)})
    assert order(entry("ppo", -2), entry("dqn", 2), entry("sac", 0)) == ["ppo", "dqn", "sac"]
    assert order(entry("ppo", -2), entry("dqn", 3), entry("sac", 9)) == ["sac", "dqn", "ppo"]
    late = entry("ppo+memory", 90)
    assert order(entry("dqn", 95), late, entry("ppo", 100)) == ["ppo", "ppo+memory", "dqn"]
    assert order(entry("dqn", 5, [15, 15]), entry("ppo", 9)) == ["ppo", "dqn"]
    assert order(entry("dqn", 5, [15] * 8), entry("ppo", 9)) == ["dqn", "ppo"]
    field = [entry("sac", 0), entry("ppo", 9), entry("ppo+short", 8)]
    assert ranking.survivors(field, survey, 2) == [field[1], field[0]]
    assert ranking.survivors(field, survey, 1) == ranking.survivors(field[::-1], survey, 2)[:1]
    assert field[0] not in ranking.survivors(field[::-1], survey, 2)


@pytest.mark.learning
def test_a_race_leaves_an_ordinary_run_that_trains_again(clock, two_candidates, capfd, seed):
    make = clock.timed(Cue)
    run = auto(make, verbose=1, seed=seed, save_freq=2000)
    assert run.seconds == pytest.approx(12, rel=0.1) == clock.now
    assert rollick.evaluate(rollick.load(run.path), make).mean_return == 10
    assert run.evaluation.mean_return == 10
    errors = capfd.readouterr().err
    assert "Going on with ppo" in errors and "best return 10" in errors
    assert all(line in errors for line in (run.path / "auto.txt").read_text().splitlines())
    assert {row["candidate"] for row in table(run.path, "candidates")} == {"ppo", "ppo+short"}
    status = json.loads((run.path / "run.json").read_text())
    assert (status["status"], status["timesteps"]) == ("finished", run.timesteps)
    assert not (run.path / ".candidates").exists()
    for which in ("best", 2000):
        rollick.load(run.path, which)
    assert len(read_runs([Path("logs")])[0]) == 1

    again = rollick.train(env=make, conf_file=run.path / "settings.yaml", verbose=0)
    assert_same_run(run.path, again.path)
    assert rollick.resume(run.path, env=make).timesteps == run.timesteps
    assert rollick.resume(run.path, run.timesteps + 64, env=make).timesteps == run.timesteps + 64
    assert "Warning" not in capfd.readouterr().err


@pytest.mark.learning
def test_the_last_policy_is_the_best_that_it_found(clock, two_candidates, seed):
    """From some step on, each training copy pays for the wrong answer."""

    class Turncoat(rollick.Callback):
        def on_step(self, training):
            if training.timesteps == 7008:
                training.set_env_attr("pay", lambda is_right: 5.0 * (not is_right))

    make = clock.timed(Cue)
    run = auto(make, 40, callback=Turncoat(), seed=seed)
    assert "was no better for them" in (run.path / "auto.txt").read_text()
    assert rollick.evaluate(rollick.load(run.path), make).mean_return == 10
    assert int(table(run.path, "episodes")[-1]["timesteps"]) <= run.timesteps
    assert int(table(run.path, "evaluations")[-1]["timesteps"]) == run.timesteps
    again = rollick.train(
        env=make, conf_file=run.path / "settings.yaml", verbose=0, callback=Turncoat()
    )
    assert_same_run(run.path, again.path)


def test_a_candidate_that_diverges_fails_alone(clock, two_candidates, monkeypatch, capfd):
    presets = candidates.shipped_presets("auto.yaml")
    monkeypatch.setitem(presets["ppo"], "short", {"learning_rate": 1e38, "n_steps": 8})
    run = auto(clock.timed(Cue))
    assert stored(run.path, "auto")["winner"] == "ppo"
    assert "ppo+short has failed, and is left out: training diverged" in capfd.readouterr().err
    assert run.seconds == pytest.approx(12, rel=0.1)


def test_a_mended_environment_goes_on_after_every_candidate_has_failed(clock, two_candidates):
    with pytest.raises(rollick.TrainingError, match=r"every candidate has failed.*ZeroDivision"):
        auto(clock.timed(Cue, lambda is_right: 1 / (clock.now < 1)))
    run = rollick.resume("logs/auto/Cue_1", env=clock.timed(Cue))
    assert run.seconds == pytest.approx(12, rel=0.1)


@pytest.mark.parametrize("when", [1, slow(8)])
def test_it_is_interrupted_resumed_and_given_more_time(when, clock, two_candidates):
    def signal_once(is_right):
        if when < clock.now and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGTERM))
        return float(is_right)

    sent, make = [], clock.timed(Cue, signal_once)
    with pytest.raises(rollick.Interrupted) as caught:
        auto(make)
    path = caught.value.path
    assert json.loads((path / "run.json").read_text())["status"] == "interrupted"
    rollick.load(path)
    with pytest.raises(rollick.InputError, match="Pass env= again"):
        rollick.resume(path)
    with pytest.raises(rollick.InputError, match="gamma cannot change"):
        rollick.resume(path, env=make, gamma=0.5)
    first = rollick.resume(path, env=make)
    assert first.seconds == pytest.approx(12, rel=0.1) == clock.now
    with pytest.raises(rollick.InputError, match="give more"):
        rollick.resume(path, env=make, time_budget=10)
    for total in (16, 34):
        run = rollick.resume(path, env=make, time_budget=total)
        assert run.seconds == pytest.approx(total, rel=0.1) == clock.now
    assert len(stored(path, "auto")["entries"]) == 2
    assert_same_run(path, rollick.train(env=make, conf_file=path / "settings.yaml").path)


def test_a_strangers_record_imports_nothing(clock, two_candidates):
    path = auto(clock.timed(Cue), callback=At(100)).path
    record = stored(path, "auto")
    for change, message in (
        ({"given": record["given"] | {"env_wrapper": ["this.Wrapper"]}}, "consent: this"),
        ({"entries": [{"name": "../../elsewhere"}]}, "damaged at entries.0.name"),
    ):
        (path / "auto.yaml").write_text(yaml.safe_dump(record | change))
        with pytest.raises(rollick.InputError, match=message):
            rollick.resume(path, env=clock.timed(Cue), callback=[])


@pytest.mark.learning
def test_stop_at_return_ends_the_race(clock, two_candidates, seed):
    run = auto(clock.timed(Cue), 30, stop_at_return=10, seed=seed)
    assert run.evaluation.mean_return == 10
    assert run.seconds < 20


@pytest.mark.parametrize("kind", ["object", "singleton", "exclusive", "slow"])
def test_one_system_or_a_slow_one_gets_one_thrifty_learner(kind, clock):
    class Rig(Cue):
        made = []  # noqa: RUF012

        def __init__(self):
            if kind == "exclusive" and any(each.is_open for each in self.made):
                raise OSError("the port is in use")
            super().__init__(clock.tick)
            self.is_open = True
            self.made.append(self)

        def step(self, action):
            assert self.is_open
            return super().step(action)

        def close(self):
            self.is_open = False

    clock.step = 0.002 if kind == "slow" else 0.001
    only = Rig() if kind in ("object", "singleton") else None
    run = auto({"object": only, "singleton": lambda: only}.get(kind, Rig), 2)
    settings = stored(run.path, "settings")
    assert (settings["algo"], settings["n_envs"]) == ("dqn", 1)
    assert run.seconds == pytest.approx(2, rel=0.1)
    assert len(Rig.made) == {"exclusive": 2, "slow": 4}.get(kind, 1)
    assert run.evaluation is not None


SCRIPT = """
import gymnasium, rollick, sys
from probes import Counter

class Own(Counter):
    pass

gymnasium.register("Own-v0", "__main__:Own")
make = lambda: gymnasium.make("Own-v0")
import rollick.api.auto.functions as functions
functions.cores = lambda: 2
if sys.argv[1:]:
    print(rollick.resume(sys.argv[1], env=make, time_budget=float(sys.argv[2])).path)
else:
    rollick.train("auto", make, time_budget="1h", seed=0, autosave_seconds=0.5)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_take_a_script_without_a_guard_and_end_with_it(number):
    Path("script.py").write_text(SCRIPT)
    process, path = launch("script.py"), Path("logs/auto/Own-v0_1")
    while len([*path.glob(".candidates/*/*/*/episodes.csv")]) < 2 and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(number)
    status, _, errors = finish(process)  # Its workers hold its standard error.
    assert status, errors
    assert "one core" not in errors
    if number == signal.SIGINT:
        assert "To go on: rollick.resume(" in errors
        rollick.load(path)
    status, output, errors = finish(launch("script.py", path, stored(path, "auto")["seconds"] + 10))
    assert (status, output.strip()) == (0, str(path)), errors
    assert "Warning" not in errors
    assert rollick.load(path).predict(np.zeros(1))[0] in (0, 1)


def test_the_commands_take_auto(capfd):
    assert main(["train", "--algo", "auto", "--env", "CartPole-v1", "--time", "1", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["run"] == "logs/auto/CartPole-v1_1"
    assert main(["enjoy", "--algo", "auto", "--env", "CartPole-v1", "--no-render", "-n", "9"]) == 0
    with pytest.raises(SystemExit):
        main(["train", "--algo", "auto", "--help"])
    assert "holds for every candidate" in " ".join(capfd.readouterr().out.split())
