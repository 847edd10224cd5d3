"""Loading, acting and evaluating."""

import copy
import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick.recording import backend as recording
from rollick.runs import checkpoint
from rollick.training import evaluation

from helpers import assert_same_run, finish, launch, table, train, weights
from probes import Counter, Echo, Sampler

NEAR_1000 = np.linspace(998, 1002, 9)[:, None]
STATEFUL = {
    "gru": {"memory": {"kind": "gru", "dim": 8}},
    "trxl": {"memory": {"kind": "trxl", "dim": 8, "length": 4}},
    "gsde": {"use_sde": True},
}


def untrained(algo="ppo", **settings):
    return rollick.load(train(algo, "Pendulum-v1", 0, **settings).path)


def far_from_zero():
    return Echo(spaces.Box(-2, 2, (1,)), [[-1], [1]], offset=1000)


def test_best_and_last_act_in_a_new_process_as_they_did_when_saved(backend):
    acted = {}

    class Remember(rollick.Callback):
        def on_checkpoint(self, training, path):
            acted[path.stem] = training.policy.predict(NEAR_1000)[0].tolist()

    options = {"normalize": True, "eval_freq": 100, "learning_rate": 3e-3, "backend": backend}
    # Here learning lowers the score, which keeps the best checkpoint apart from the last.
    options["eval_env"] = lambda: Echo(spaces.Box(-2, 2, (1,)), [[1], [-1]], offset=1000)
    run = train("ppo", far_from_zero, 1500, callback=Remember(), **options)
    script = (
        "import json, sys, rollick; observations = json.loads(sys.argv[2]);"
        "policies = {which: rollick.load(sys.argv[1], which) for which in ('best', 'last')};"
        "print(json.dumps({k: v.predict(observations)[0].tolist() for k, v in policies.items()}))"
    )
    _, output, _ = finish(launch("-c", script, run.path, json.dumps(NEAR_1000.tolist())))
    # torch rounds differently on another number of threads.
    for which in ("best", "last"):
        np.testing.assert_allclose(json.loads(output)[which], acted[which], atol=1e-6)
    assert acted["best"] != acted["last"]
    assert acted["last"][2][0] < -0.5 < 0.5 < acted["last"][6][0]


def test_evaluation_changes_nothing_and_reports_raw_rewards(algo):
    plain = train(algo, "CartPole-v1", 400, normalize=True)
    watched = train(algo, "CartPole-v1", 400, normalize=True, eval_freq=100, n_eval_envs=2)
    assert_same_run(plain.path, watched.path)
    statistics = [
        rollick.load(run.path).preprocessor.state()["moments"] for run in (plain, watched)
    ]
    np.testing.assert_array_equal(*statistics)
    rows = table(watched.path, "evaluations")
    assert [row["timesteps"] for row in rows] == ["100", "200", "300", "400"]
    assert all(row["mean_return"] == row["mean_length"] for row in rows)


def test_evaluate_equals_a_users_own_loop_with_predict():
    policy = rollick.load(train("ppo", "Pendulum-v1", normalize=True, frame_stack=3).path)
    env, returns = gymnasium.make("Pendulum-v1"), []
    for seed in (5, 6):
        (observation, _), state, total = env.reset(seed=seed), None, 0
        for _ in range(200):
            action, state = policy.predict(observation, state)
            observation, reward, *_ = env.step(action)
            total += reward
        returns.append(total)
    result = rollick.evaluate(policy, "Pendulum-v1", episodes=2, seed=5)
    assert result.returns == tuple(returns)
    assert (result.mean_return, result.std_return) == pytest.approx(
        (np.mean(returns), np.std(returns))
    )
    assert (result.mean_length, result.episodes, result.success_rate) == (200, 2, None)


def test_episode_start_resets_only_the_marked_rows():
    policy = rollick.load(train("ppo", "Pendulum-v1", frame_stack=2).path)
    _, state = policy.predict(np.ones((2, 3)))
    actions, _ = policy.predict(np.zeros((2, 3)), state, episode_start=[True, False])
    assert actions[0] == policy.predict(np.zeros(3))[0] != actions[1]
    with pytest.raises(rollick.InputError, match="must each be for 3 observations"):
        policy.predict(np.zeros((3, 3)), state)


def test_sampling_follows_the_policys_distribution(backend):
    policy = rollick.load(train("ppo", far_from_zero, 0, log_std_init=-1, backend=backend).path)
    actions, _ = policy.predict(np.zeros((4000, 1)), deterministic=False)
    assert actions.std() == pytest.approx(np.exp(-1), rel=0.05)
    policy = rollick.load(train("ppo", "Acrobot-v1", 0, backend=backend).path)
    bias = policy.actor.network.actors[0].layers[-1].bias
    bias.data.copy_(bias.new_tensor([0.1, 0.2, 0.7]).log())
    actions, _ = policy.predict(np.zeros((4000, 6)), deterministic=False)
    np.testing.assert_allclose(np.bincount(actions) / 4000, [0.1, 0.2, 0.7], atol=0.03)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(5), r"shape \(5,\)"),
        ((np.zeros(4), {}), "malformed"),
        ([0, np.nan, 0, 0], r"observation\[1\] is nan"),
        ("left", "not numbers"),
    ],
)
def test_predict_refuses_what_is_no_observation(observation, message):
    with pytest.raises(rollick.InputError, match=message):
        rollick.load(train("ppo", "CartPole-v1", 0).path).predict(observation)


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_short_episodes_are_not_over_represented(mode):
    policy = rollick.load(train("ppo", Counter).path)
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: Counter(1), lambda: Counter(9)], autoreset_mode=mode
    )
    assert rollick.evaluate(policy, envs, episodes=4).returns == (1, 9, 1, 9)


def test_evaluate_uses_the_runs_arguments_and_wrappers():
    wrapper = {"gymnasium.wrappers.ClipReward": {"min_reward": 0, "max_reward": 0.5}}
    run = train("ppo", "lab/Counter-v0", env_kwargs={"length": 8}, env_wrapper=wrapper)
    policy = rollick.load(run.path)
    assert rollick.evaluate(policy).mean_return == 4
    assert rollick.evaluate(policy, "lab/Counter-v0", env_kwargs={"length": 2}).mean_return == 1
    assert rollick.evaluate(policy, Counter).mean_return == 1.5
    assert rollick.evaluate(policy, Counter(), 1).mean_return == 1.5
    assert rollick.evaluate(policy, env_wrapper=[]).mean_return == 8


def test_an_endless_episode_is_cut_off_with_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "STEP_LIMIT", 40)
    policy = rollick.load(train("ppo", Counter).path)
    assert rollick.evaluate(policy, lambda: Counter(10**9), 2).lengths == (40, 40)
    assert "cut off after 40 steps" in capsys.readouterr().err


def test_best_is_by_success_and_then_by_return():
    results = iter([(False, 9), (True, 1), (True, 2), (True, 2), (False, 50)])

    class Scripted(Counter):
        def step(self, action):
            success, reward = next(results)
            return self.observe(), reward, True, False, {"is_success": success}

    run = train("ppo", Counter, 250, eval_env=Scripted, eval_freq=50, eval_episodes=1, save_freq=50)
    (best,) = checkpoint.read(run.path / "checkpoints/best.safetensors", "evaluation")
    assert (best["timesteps"], best["success_rate"], best["mean_return"]) == (150, 1, 2)
    np.testing.assert_array_equal(weights(run.path, "best"), weights(run.path, 150))


def test_a_vector_env_skips_evaluation_with_a_notice(capsys):
    run = train("ppo", gymnasium.make_vec("CartPole-v1", 2), eval_freq=50, verbose=1)
    assert "Evaluation is skipped" in capsys.readouterr().err
    with pytest.raises(rollick.InputError, match="no checkpoint 'best'; it has: last"):
        rollick.load(run.path, "best")
    envs = gymnasium.make_vec("CartPole-v1", 2)
    assert train("ppo", envs, eval_freq=50, eval_env="CartPole-v1").evaluation.episodes == 5


def test_one_robot_is_evaluated_between_its_training_episodes():
    made, cut = [], []

    class Robot(Counter):
        count = 7

        def reset(self, **options):
            cut.append(self.count != 7)
            return super().reset(**options)

    def make():
        made.append(Robot(7))
        return made[-1]

    run = train("ppo", make, 35, eval_env="train", eval_freq=10, eval_episodes=2)
    assert len(made) == 1
    assert cut == [False] * (5 + 3 * 2)
    assert [row["timesteps"] for row in table(run.path, "evaluations")] == ["14", "21", "35"]
    assert [row["length"] for row in table(run.path, "episodes")] == ["7"] * 5


def test_the_evaluation_environment_has_its_own_arguments():
    keywords = {"env_kwargs": {"length": 4}, "eval_env_kwargs": {"length": 6}}
    run = train("ppo", "lab/Counter-v0", eval_freq=200, **keywords)
    assert run.evaluation.mean_length == 6


def test_a_function_that_returns_its_one_environment_is_not_reset_mid_episode():
    only = Counter(7)
    run = train("ppo", lambda: only, 70, eval_freq=10, eval_episodes=1)
    assert [row["length"] for row in table(run.path, "episodes")] == ["7"] * 10


def test_the_runs_arguments_go_only_to_the_runs_environment():
    policy = rollick.load(train("ppo", partial(Counter), env_kwargs={"length": 7}).path)
    assert rollick.evaluate(policy, partial(Counter, length=20), 1).mean_return == 20
    policy = rollick.load(train("ppo", "lab/Counter", env_kwargs={"length": 7}).path)
    assert rollick.evaluate(policy, "lab/Counter-v0", 1).mean_return == 7


def test_a_time_limit_without_a_spec_is_respected(monkeypatch):
    monkeypatch.setattr(evaluation, "STEP_LIMIT", 40)
    policy = rollick.load(train("ppo", Counter).path)
    assert rollick.evaluate(policy, gymnasium.wrappers.TimeLimit(Counter(99), 50), 1).lengths == (
        50,
    )


@pytest.mark.parametrize("count", [2, 5])
def test_predict_takes_a_list_of_nested_observations(count):
    space = spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (3,))], seed=0)
    policy = rollick.load(train("ppo", lambda: Sampler(space, spaces.Box(-1, 1, (1,))), 0).path)
    observations = [space.sample() for _ in range(count)]
    singles = [policy.predict(observation)[0] for observation in observations]
    np.testing.assert_allclose(policy.predict(observations)[0], singles, atol=1e-7)
    with pytest.raises(rollick.InputError, match="has 3 parts"):
        policy.predict((*observations[0], np.zeros(3)))


def test_another_policys_state_is_refused(backend):
    others = [{"frame_stack": 2}, {"frame_stack": 4}, {"use_sde": True, "net_arch": [5]}]
    others += [{"memory": {"kind": kind, "dim": 4}} for kind in ("gru", "lstm", "gtrxl")]
    policies = [untrained(backend=backend, **each) for each in (*STATEFUL.values(), *others)]
    for size in (2, 11):
        observations = np.zeros((size, 3))
        states = [each.predict(observations, None, False)[1] for each in policies]
        for (policy, _), (_, state) in itertools.permutations(
            zip(policies, states, strict=True), 2
        ):
            with pytest.raises(rollick.InputError, match="another policy"):
                policy.predict(observations, state, False)


@pytest.mark.parametrize("name", STATEFUL)
def test_a_state_for_another_batch_size_is_refused(name):
    policy = untrained(**STATEFUL[name])
    few, many = (policy.predict(np.zeros((size, 3)), None, False)[1] for size in (2, 11))
    with pytest.raises(rollick.InputError, match="must each be for 11 observations"):
        policy.predict(np.zeros((11, 3)), few)
    with pytest.raises(rollick.InputError, match="Pass None to start anew"):
        policy.predict(np.zeros((11, 3)), many._replace(carry=few.carry))


@pytest.mark.parametrize("name", STATEFUL)
def test_a_batch_of_any_size_acts_as_it_does_on_torch(name):
    policies = [untrained(backend=each, **STATEFUL[name]) for each in ("kernels", "torch")]
    observations = np.random.default_rng(0).uniform(-1, 1, (3, 267, 3))
    for size in (11, 267):
        actions = []
        for policy in policies:
            policy.random, state = np.random.default_rng(0), None
            for step, batch in enumerate(observations[:, :size]):
                starts = np.arange(size) % 3 == step
                is_greedy = name != "gsde"
                action, state = policy.predict(batch, state, is_greedy, episode_start=starts)
            actions.append(action)
        np.testing.assert_allclose(*actions, atol=1e-5)


def test_batches_of_many_sizes_share_a_few_small_recordings(monkeypatch):
    policy, sizes, record = untrained(), [], recording.record

    def counted(function, inputs, *rest, **options):
        sizes.append(len(inputs["noise"]))
        return record(function, inputs, *rest, **options)

    monkeypatch.setattr(recording, "record", counted)
    for size in [*range(1, 600), 10_000]:
        assert policy.predict(np.zeros((size, 3)))[0].shape == (size, 1)
    assert len(sizes) < 20
    assert max(sizes) == 256


@pytest.mark.parametrize("options", [{"algo": "sac"}, STATEFUL["gru"], STATEFUL["trxl"]], ids=str)
def test_a_policy_can_be_copied_and_shared_between_threads(options):
    policy = untrained(**options)
    observations = np.random.default_rng(0).uniform(-1, 1, (6, 12, 3))

    def play(policy, size=2):
        state = None
        for batch in observations[:, :size]:
            actions, state = policy.predict(batch, state)
        return actions

    sizes = [1, 2, 3, 12] * 8
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(partial(play, policy), sizes))
    np.testing.assert_equal(together, [play(policy, size) for size in sizes])

    copies = copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))  # noqa: S301
    policy.actor.parameters.values.zero_()
    assert not play(policy).any()
    for each in copies:
        np.testing.assert_array_equal(play(each), together[1])


@pytest.mark.parametrize("name", ["CartPole-v1", "CartPole", "gymnasium:CartPole-v1"])
def test_the_training_task_keeps_its_own_arguments_however_it_is_spelt(name):
    other = {"eval_env": "CartPoleNoVel-v1", "eval_env_kwargs": {"max_episode_steps": 2}}
    run = train("ppo", "CartPole-v1", 0, env_kwargs={"max_episode_steps": 4}, **other)
    assert rollick.evaluate(rollick.load(run.path), name).mean_length == 4
    assert rollick.evaluate(rollick.load(run.path)).mean_length == 2


def test_evaluation_seeds_the_making_of_its_environment():
    policy, before = rollick.load(train("ppo", Counter, 0).path), np.random.get_state()[1].copy()

    def make():
        return Counter(np.random.randint(1, 1000))

    assert len({rollick.evaluate(policy, make, 1).mean_length for _ in range(3)}) == 1
    assert (np.random.get_state()[1] == before).all()


def test_a_file_cannot_stand_for_another_checkpoint_in_silence(capsys):
    rollick.load(train("ppo", Counter, 0).path / "checkpoints" / "last.safetensors", "best")
    assert "in place of best" in capsys.readouterr().err
    rollick.load(train("ppo", Counter, 8, save_freq=8).path / "checkpoints/step_8.safetensors", 8)
    assert "in place of" not in capsys.readouterr().err


def test_a_trained_agent_brings_its_whole_normaliser():
    first = train("ppo", "Pendulum-v1", 0, normalize={"clip_obs": 1})
    kept = rollick.load(train("ppo", "Pendulum-v1", 0, trained_agent=first.path).path).settings
    assert (kept.normalize.clip_obs, kept.normalize.norm_reward) == (1, True)
