"""Learning from logged data, and going on online."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick.cli.main import main
from rollick.runs import checkpoint
from rollick.settings.pretrain import Pretrain

from helpers import assert_same_run, table, train, weights
from probes import Counter, Echo

SHORT = {"n_iterations": 2, "n_steps": 30, "batch_size": 32, "n_eval_episodes": 1}


def test_every_third_step_is_the_usual_one():
    assert [Pretrain(off_policy_update_freq=3).imitates(step) for step in range(6)] == [1, 1, 0] * 2


def misleading(is_discrete):
    """One step, whose logged answer is wrong four times in five."""
    space, answers = (
        (spaces.Discrete(2), [0, 1]) if is_discrete else (spaces.Box(-3, 3, (1,)), [-2, 2])
    )
    env, random = functools.partial(Echo, space, answers), np.random.default_rng(0)

    def controller(observation):
        return answers[int(observation[0] > 0) ^ (random.random() < 0.8)]

    return env, rollick.collect(controller, env, 400, "data.npz", noise=0.1).path


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "is_discrete", "strategy", "is_right"),
    [
        ("sac", False, "exp", True),
        ("sac", False, "binary", True),
        ("sac", False, "bc", False),
        ("sac", True, "binary", True),
        ("sac", True, "bc", False),
        ("tqc", False, "binary", True),
        ("td3", False, "bc", False),
        ("dqn", True, "normal", True),
        ("qrdqn", True, "normal", True),
        ("crossq", False, "binary", True),
        ("iql", False, "normal", True),
        ("iql", True, "normal", True),
        ("iql", True, "bc", False),
        ("td3bc", False, "normal", True),
        ("ppo", True, "bc", False),
    ],
)
def test_crr_takes_the_good_fifth_and_cloning_the_rest(algo, is_discrete, strategy, is_right):
    env, data = misleading(is_discrete)
    options = SHORT | {"strategy": strategy, "n_steps": 150}
    run = train(algo, env, 0, pretrain_buffer=data, pretrain=options, learning_rate=0.01)
    actions, _ = rollick.load(run.path, "pretrained").predict(np.float32([[-1], [1]]))
    assert (np.ravel(actions) > 0.5).tolist() == [not is_right, is_right]
    assert [row["gradient_steps"] for row in table(run.path, "pretraining")] == ["150", "300"]


@pytest.mark.learning
def test_online_training_starts_from_the_policy_and_keeps_its_score(backend):
    env, data = misleading(False)
    options = {"pretrain": SHORT | {"n_steps": 200}, "learning_starts": 500, "backend": backend}
    run = train("sac", env, 200, pretrain_buffer=data, learning_rate=0.01, eval_freq=20, **options)
    assert table(run.path, "metrics")[0]["timesteps"] == "1"
    # Random actions miss by 2.2 on average.
    assert np.mean([float(row["return"]) for row in table(run.path, "episodes")[:30]]) > -1.2
    first, *later = (float(row["mean_return"]) for row in table(run.path, "evaluations"))
    assert first > -0.7
    assert min(later) > -1.2


class StopAtFirstEvaluation(rollick.Callback):
    def on_evaluation(self, training, evaluation):
        training.stop()


@pytest.mark.parametrize(
    ("algo", "env", "options", "pretrain"),
    [
        ("sac", "Pendulum-v1", {"normalize": True, "n_steps": 3}, {"add_to_buffer": True}),
        (
            "sac",
            "CartPole-v1",
            {"curiosity": {"warm_up_rollouts": 1}},
            {"off_policy_update_freq": 4},
        ),
        ("tqc", "Pendulum-v1", {"memory": {"kind": "gru", "dim": 8}}, {"n_steps": 4}),
        ("td3", "Pendulum-v1", {"frame_stack": 2}, {}),
        ("dqn", "CartPole-v1", {"prioritized_replay": True}, {}),
        ("ppo", "CartPole-v1", {"memory": {"kind": "trxl", "dim": 8}}, {"n_steps": 4}),
    ],
)
def test_pretraining_resumes_exactly_without_its_file(algo, env, options, pretrain):
    data = rollick.collect(None, env, 250, "data.npz").path
    options = options | {"pretrain_buffer": data, "pretrain": SHORT | pretrain, "n_envs": 2}
    straight = train(algo, env, 40, **options)
    run = train(algo, env, 40, callback=StopAtFirstEvaluation(), **options)
    assert (run.timesteps, len(table(run.path, "pretraining"))) == (0, 1)
    data.unlink()
    rollick.resume(run.path, callback=[])
    assert_same_run(straight.path, run.path)
    assert table(straight.path, "pretraining") == table(run.path, "pretraining")
    np.testing.assert_array_equal(*(weights(each.path, "pretrained") for each in (straight, run)))


def test_the_data_fits_the_normaliser_and_joins_the_replay(capsys):
    data = rollick.collect(None, Counter, 300, "data.npz").path
    for size, adds, steps in ((1000, False, 300), (1000, True, 306), (40, False, 30)):
        options = {"pretrain": SHORT | {"add_to_buffer": adds}, "buffer_size": size}
        run = train("sac", Counter, 0, pretrain_buffer=data, normalize=True, **options)
        policy, state = checkpoint.read(
            run.path / "checkpoints/last.safetensors", "policy", "training"
        )
        assert policy["preprocessor"]["moments"][1:, 0] == pytest.approx([1, 2 / 3], abs=0.01)
        assert state["agent"]["replay"]["counts"][1, 0] == steps
        assert table(run.path, "pretraining")[0]["mean_return"] == "3.0"
    assert "only the last 30 of the dataset's 300" in capsys.readouterr().err


def test_the_flags(capsys):
    rollick.collect(None, "Pendulum-v1", 50, "data.npz")
    start = "train --env Pendulum-v1 -n 0 --eval-freq -1 --algo"
    short = "--pretrain-params n_iterations:1 n_steps:2 n_eval_episodes:1"
    assert main(f"{start} sac -b data.npz {short} --save-replay-buffer out.npz".split()) == 0
    assert len(np.load("out.npz")["rewards"]) == 50
    assert "Pretraining, after 2 steps: mean return" in (errors := capsys.readouterr().err)
    assert "Warning" not in errors
    for flags, message in (
        (f"sac {short}", "pretrain needs data"),
        (f"td3 -b data.npz {short} strategy:exp", "exp has no meaning for td3"),
        (f"ppo -b data.npz {short} add_to_buffer:true", "needs a replay learner"),
        (f"sac -b data.npz {short} n_iteration:3", "Did you mean n_iterations"),
    ):
        assert main(f"{start} {flags}".split()) == 2
        assert message in capsys.readouterr().err
