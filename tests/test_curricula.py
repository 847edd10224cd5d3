"""Callbacks that change the training environments, and that keep a state."""

import copy
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rollick
from rollick import storable
from rollick.cli.main import main
from rollick.envs.vector import change_log
from rollick.runs import checkpoint

from helpers import At, assert_same_run, slow, table, train
from probes import Counter


class Store(Counter):
    """Pays its `demand`. All that a callback can change shows in its observations."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self):
        super().__init__()
        self.demand, self.level, self.prices = 1, 0, [0]

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.count, self.length = 0, self.np_random.integers(3, 9)
        self.stock = self.demand + self.level
        return self.observe(), {}

    def observe(self):
        return np.array([np.sin(self.stock + self.prices[0])], np.float32)

    def step(self, action):
        self.stock += self.demand * (action + self.np_random.random()) + self.level
        observation, _, *rest = super().step(action)
        return observation, self.demand, *rest

    def promote(self, *, by):
        """Neither repeatable nor independent of the order."""
        self.level += by * self.demand + self.np_random.random()
        return self.level

    def set_level(self, level):
        self.level = level


class Forwarding(gymnasium.Wrapper):
    bonus = 0

    def __getattr__(self, name):
        return getattr(self.env, name)


gymnasium.register("lab/Store-v0", Store)


class Lessons(rollick.Callback):
    def __init__(self):
        self.steps = 0

    def on_step(self, training):
        self.steps += 1
        if self.steps % 3 == 0:
            training.set_env_attr("demand", self.steps / 4)
        if self.steps % 7 == 0:
            training.call_env("promote", by=np.float32(0.1))

    def on_episode(self, training, episode):
        training.set_env_attr("prices", (training.episodes, np.arange(2)))

    def state_to_save(self):
        return {"steps": self.steps}

    def load_saved_state(self, state):
        self.steps = state["steps"]


def during(action, env=Store, **settings):
    """What `action` returns in the run's first step."""
    results = []
    train("ppo", env, 1, callback=At(1, lambda x: results.append(action(x))), **settings)
    return results[0]


def assert_exact(make_env, kind, stops, capsys, total=64, **settings):
    straight = train("ppo", make_env(), total, callback=[kind(), At(np.inf)], **settings)
    run = train("ppo", make_env(), total, callback=[kind(), At(stops[0])], **settings)
    for stop in (*stops[1:], np.inf):
        rollick.resume(run.path, env=make_env(), callback=[kind(), At(stop)])
    assert_same_run(straight.path, run.path)
    errors = capsys.readouterr().err
    assert "not restored" not in errors and "other rewards" not in errors
    return run.path, errors


def logged(path):
    (state,) = checkpoint.read(path / "checkpoints/last.safetensors", "training")
    return state["collector"]["changes"]["entries"]


def test_training_gets_a_change_from_the_next_step_and_evaluation_never():
    change = At(2, lambda training: training.set_env_attr("length", 5))
    run = train("ppo", Counter, 16, callback=change, eval_freq=16)
    assert [row["length"] for row in table(run.path, "episodes")] == ["5"] * 3
    assert run.evaluation.mean_length == 3


def test_evaluation_that_shares_the_environment_gets_one_warning(capsys):
    train("ppo", Store, 16, callback=Lessons(), eval_freq=16, eval_env="train")
    assert capsys.readouterr().err.count("evaluation uses the training environment") == 1


def wrapped():
    return Forwarding(Store())


@pytest.mark.parametrize("kind", ["dummy", "sync", slow("subproc"), slow("async")])
def test_the_three_methods_reach_each_copy_through_wrappers(kind):
    def action(training):
        training.set_env_attr("demand", 4)
        training.set_env_attr("bonus", 2)
        training.set_env_attr("prices", [5, 6])
        with pytest.raises(rollick.InputError, match=r"set_env_attr: neither .* has 'demnd'"):
            training.set_env_attr("demnd", 4)
        levels = training.call_env("promote", by=10)
        return [*map(int, levels)], *map(training.get_env_attr, ("bonus", "prices"))

    if vector := {"sync": SyncVectorEnv, "async": AsyncVectorEnv}.get(kind):
        envs = vector([wrapped if kind == "sync" else Store] * 2)
        envs.set_attr("bonus", 0)
        levels, bonuses, prices = during(action, envs)
        envs.close()
    else:
        levels, bonuses, prices = during(action, wrapped, n_envs=2, vec_env=kind)
    assert (levels, bonuses, prices) == ([40, 40], [2, 2], [[5, 6], [5, 6]])
    assert prices[0] is not prices[1]


def test_a_vector_env_with_attributes_of_its_own():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2))
    read = during(lambda x: x.set_env_attr("gravity", 1.0) or x.get_env_attr("gravity"), envs)
    assert read == [envs.unwrapped.gravity] == [1.0]
    with pytest.raises(rollick.InputError, match="Did you mean gravity"):
        during(lambda training: training.get_env_attr("gravty"), envs)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x.get_env_attr("demnd"), rollick.InputError, "Did you mean demand"),
        (lambda x: x.set_env_attr("model.mass", 1), rollick.InputError, "give the environment a"),
        (lambda x: x.call_env("__setattr__", "a", 1), rollick.InputError, "not the name of an"),
        (lambda x: x.call_env("demand"), rollick.InputError, "demand is no method"),
        (lambda x: x.call_env("reset"), rollick.InputError, "only the run itself may reset"),
        (lambda x: x.call_env("promote"), rollick.TrainingError, "env 0 .* promote: .*TypeError"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        during(action)


@pytest.mark.slow
def test_atari_games_refuse_but_have_an_info():
    with pytest.raises(rollick.InputError, match="run in ale-py's C"):
        during(lambda training: training.get_env_attr("ale"), "ALE/Pong-v5")
    options = {"env_kwargs": {"max_num_frames_per_episode": 60}, "info_keywords": ["lives"]}
    assert table(train("ppo", "ALE/Breakout-v5", 15, **options).path, "episodes")[0]["lives"] == "5"


def test_resuming_at_any_step(capsys):
    assert_exact(lambda: Store, Lessons, range(2, 64, 2), capsys, n_envs=2)


@pytest.mark.slow
def test_resuming_in_subprocesses(capsys):
    assert_exact(lambda: Store, Lessons, (14, 46), capsys, n_envs=2, vec_env="subproc")


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_resuming_a_users_vector_env(mode, capsys):
    def make():
        return SyncVectorEnv([Store] * 2, autoreset_mode=mode)

    assert_exact(make, Lessons, (6, 13, 14, 20, 42), capsys)


class Ramp(rollick.Callback):
    def on_step(self, training):
        training.set_env_attr("demand", training.progress)


class CalledRamp(rollick.Callback):
    def on_step(self, training):
        set_level(training)


def set_level(training):
    training.call_env("set_level", training.progress)


def test_the_log_keeps_only_the_last_value_from_earlier_episodes(capsys):
    path, _ = assert_exact(lambda: Store, Ramp, [250], capsys, 300)
    assert len(logged(path)) <= 1 + 8


def test_the_oldest_of_very_many_calls_are_dropped(capsys, monkeypatch):
    monkeypatch.setattr(change_log, "MAX_EARLIER", 10)
    path, errors = assert_exact(lambda: Store, CalledRamp, [50], capsys)
    assert len(logged(path)) <= 11 + 8 and "the oldest are not repeated" in errors


@pytest.mark.parametrize("limit", [2, None])
def test_episodes_that_are_not_replayed_still_get_the_changes(limit, capsys, monkeypatch):
    monkeypatch.setattr(change_log, "MAX_OPEN", limit or 100)

    def change(training):
        for demand in range(8):
            training.set_env_attr("demand", demand)
        training.call_env("set_level", 3)
        training.stop()

    run, seen = train("ppo", Store, 16, callback=At(1, change)), []
    look = At(0, lambda x: seen.extend(map(x.get_env_attr, ("demand", "level"))))
    options = {"allow_env_calls": "set_level"} if limit else {"replay_on_resume": False}
    rollick.resume(run.path, env=Store, callback=look, **options)
    assert seen == [[7], [3 if limit else 0]]
    errors = capsys.readouterr().err
    assert "closed as truncated" in errors
    assert ("not called again: set_level" in errors) == (not limit)


def test_a_change_that_the_new_environment_cannot_take_is_named(capsys):
    run = train("ppo", "lab/Store-v0", 16, callback=[Ramp(), At(2)])

    def other():
        env = Counter()
        env.observation_space = Store.observation_space
        return env

    assert rollick.resume(run.path, env=other, callback=[]).timesteps == 16
    assert "change to demand is not made again" in capsys.readouterr().err


def test_a_value_that_cannot_be_stored_is_set_with_a_warning(capsys):
    class Prices(list):
        pass

    def change(training):
        training.set_env_attr("prices", Prices([0]))
        assert type(training.get_env_attr("prices")[0]) is Prices

    run = train("ppo", "lab/Store-v0", 32, callback=change)
    assert capsys.readouterr().err.count("prices gets a Prices, which a checkpoint cannot") == 1
    rollick.resume(run.path, 40, callback=[])
    assert "could not be stored, and are lost: prices" in capsys.readouterr().err


def test_a_checkpoint_cannot_have_a_method_called_without_consent(monkeypatch, capsys):
    run = train("ppo", "lab/Store-v0", 16, callback=[CalledRamp, At(2)])
    last, calls = run.path / "checkpoints/last.safetensors", []
    policy, state = checkpoint.read(last, "policy", "training")
    monkeypatch.setattr(Store, "erase", lambda self, level: calls.append(level), raising=False)

    def naming(method):
        state["collector"]["changes"]["entries"][0][1] = method
        checkpoint.write(last, {"policy": policy, "training": state})

    naming("__init__")
    with pytest.raises(rollick.InputError, match="is damaged"):
        rollick.resume(run.path, allow_env_calls=["__init__"])
    naming("erase")
    assert main(["resume", str(run.path)]) == 2
    assert "add --allow-env-calls erase;" in capsys.readouterr().err and not calls
    assert main(["resume", str(run.path), "--allow-env-calls", "erase"]) == 0
    assert calls == [1 / 16]


class Gravity(rollick.Callback):
    def on_update(self, training, metrics):
        training.set_env_attr("g", training.get_env_attr("g")[0] / 2)


def test_compiled_environments_take_the_attributes_that_they_read(capsys):
    options = {"vec_env": "compiled", "env_kwargs": {"max_episode_steps": 20}}
    path, _ = assert_exact(lambda: "Pendulum-v1", Gravity, (16, 37), capsys, **options)
    unchanged = train("ppo", "Pendulum-v1", 64, **options)
    assert table(path, "episodes") != table(unchanged.path, "episodes")
    for name, value, message in [("m", 2, "it reads g. For m"), ("g", "low", "cannot use that g")]:
        with pytest.raises(rollick.InputError, match=message):
            during(
                lambda x, change=(name, value): x.set_env_attr(*change), "Pendulum-v1", **options
            )


class Shown(rollick.CompiledEnv):
    """Observes and pays its constant."""

    state_size, constants = 1, (1.0,)
    observation_space, action_space = Store.observation_space, spaces.Discrete(2)

    @staticmethod
    def begin(state, constants, random):
        pass

    @staticmethod
    def advance(state, action, constants, random):
        state[0] += 1
        return constants[0], state[0] >= 4

    @staticmethod
    def observe(state, constants, observation):
        observation[0] = constants[0]


@pytest.mark.slow
def test_a_users_compiled_environment_resumes_right_after_a_change(capsys):
    class Rising(rollick.Callback):
        def on_step(self, training):
            training.set_env_attr("constants", [training.timesteps])

    path, _ = assert_exact(lambda: Shown, Rising, (2, 3), capsys, 16, vec_env="compiled")
    assert [float(row["return"]) for row in table(path, "episodes")[:2]] == [7, 22]


class Keeper(rollick.Callback):
    def __init__(self, value=None):
        self.value = value

    def state_to_save(self):
        return self.value

    def load_saved_state(self, state):
        self.value = state


def test_a_state_comes_back_with_its_types_to_the_callback_that_gave_it(capsys):
    value = {1: (True, None), "$tensor": [np.float32(0.1), np.array(2), np.eye(2, dtype=int)[::-1]]}
    run = train("ppo", "lab/Store-v0", 4, callback=[Keeper(copy.deepcopy(value)), Keeper("b")])
    rollick.resume(run.path, 8, callback=[])
    assert "which the run now lacks: Keeper, Keeper 2" in capsys.readouterr().err
    rollick.resume(run.path, 12, callback=[At(99), first := Keeper(), second := Keeper()])
    assert (repr(first.value), second.value) == (repr(value), "b")


def test_a_state_that_cannot_be_stored_stops_the_run_at_once(tmp_path):
    with pytest.raises(rollick.InputError, match=r"Keeper.state_to_save returned a set"):
        train("ppo", Store, callback=Keeper({"seen": {1}}))
    assert json.loads((tmp_path / "logs/ppo/Store_1/run.json").read_text())["timesteps"] == 0
    (loop := []).append(loop)
    for value, part in [(np.array(["a"]), "an array of <U1"), (loop, "more than 32 levels")]:
        with pytest.raises(ValueError, match=part):
            storable.pack(value)
    half = type("Half", (rollick.Callback,), {"state_to_save": Keeper.state_to_save})
    with pytest.raises(rollick.InputError, match="Give it both"):
        train("ppo", Store, callback=half)


def test_a_callback_that_fails_to_load_its_state_leaves_it_in_the_checkpoint(monkeypatch):
    run = train("ppo", "lab/Store-v0", 4, callback=Keeper("kept"))
    with monkeypatch.context() as patch:
        patch.setattr(Keeper, "load_saved_state", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rollick.resume(run.path, 8, callback=Keeper("new"))
    rollick.resume(run.path, 8, callback=(keeper := Keeper()))
    assert keeper.value == "kept"


def test_a_released_callbacks_own_state_attribute_is_left_alone():
    callback = type("Old", (rollick.Callback,), {"state": object(), "load_state": None})
    rollick.resume(train("ppo", "lab/Store-v0", 4, callback=callback).path, 8, callback=callback)


def test_an_on_start_that_undoes_what_resuming_restored_gets_a_warning(capsys):
    class Forgetful(rollick.Callback):
        def on_start(self, training):
            training.set_env_attr("length", 5)

        def on_update(self, training, metrics):
            training.set_env_attr("length", 6)

    run = train("ppo", Counter, 20, callback=Forgetful())
    assert "on_start replaces" not in capsys.readouterr().err
    rollick.resume(run.path, 24, env=Counter, callback=Forgetful())
    assert "on_start replaces the length that resuming has restored" in capsys.readouterr().err
