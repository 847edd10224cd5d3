"""A run that stops and goes on equals one that never stopped."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from safetensors.numpy import load_file

import rollick
from rollick.envs.vector import action_log
from rollick.runs import checkpoint

from helpers import At, assert_resumes_exactly, assert_same_run, slow, table, train, weights
from probes import Counter, GlobalNoise, Unrepeatable


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_stopping_in_the_middle_of_an_episode_and_a_rollout(algo, backend, env):
    options = {"n_envs": 3, "normalize": True, "frame_stack": 2, "learning_rate": "lin_1e-3"}
    assert_resumes_exactly(algo, lambda: env, 2000, (137, 1111), backend=backend, **options)


def test_stopping_at_any_step_of_a_short_run():
    options = {"n_envs": 2, "n_steps": 2, "env_kwargs": {"max_episode_steps": 3}}
    assert_resumes_exactly("ppo", lambda: "Pendulum-v1", 30, range(2, 30, 2), **options)


@pytest.mark.parametrize("env", ["LunarLander-v3", "Hopper-v5", "FrozenLake-v1", "Blackjack-v1"])
def test_real_simulators(env):
    assert_resumes_exactly("ppo", lambda: env, n_envs=2)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_users_vector_env(mode):
    def make():
        return gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})

    assert_resumes_exactly("ppo", make, stops=range(100, 160, 3))


@pytest.mark.parametrize("vec_env", ["dummy", slow("subproc")])
def test_an_environment_that_uses_the_process_wide_generator(vec_env):
    assert_resumes_exactly("a2c", lambda: GlobalNoise, n_envs=2, vec_env=vec_env, eval_freq=100)


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
        ),
        pytest.param(
            "mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")
        ),
    ],
)
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_on_a_gpu_and_loading_its_policy_on_the_cpu(device, env):
    path, _ = assert_resumes_exactly("ppo", lambda: env, device=device, eval_freq=300)
    np.testing.assert_array_equal(weights(path, device=device), weights(path, device="cpu"))


def test_an_extended_run_equals_a_longer_one(algo):
    run = train(algo, "CartPole-v1", 333, eval_freq=200)
    extended = rollick.resume(run.path, n_timesteps=700)
    assert (extended.path, extended.timesteps) == (run.path, 700)
    assert extended.seconds > run.seconds
    assert_same_run(train(algo, "CartPole-v1", 700).path, run.path)
    assert "n_timesteps: 700" in (run.path / "settings.yaml").read_text()


def test_rows_written_after_the_last_checkpoint_are_not_doubled(tmp_path):
    options = {"eval_freq": 100, "eval_episodes": 1, "save_freq": 250}
    with pytest.raises(ZeroDivisionError):
        train("ppo", "CartPole-v1", 600, callback=At(480, lambda training: 1 / 0), **options)
    path = tmp_path / "logs/ppo/CartPole-v1_1"
    with (path / "episodes.csv").open("a") as file:
        file.write("481,0,1")
    rollick.resume(path)
    straight = train("ppo", "CartPole-v1", 600, **options).path
    assert_same_run(straight, path)
    assert table(straight, "evaluations") == table(path, "evaluations")
    np.testing.assert_array_equal(weights(straight, "best"), weights(path, "best"))


def test_logs_that_an_editor_saved_again_go_on_cleanly():
    run = train("ppo", "CartPole-v1", 300)
    log = run.path / "episodes.csv"
    log.write_bytes(log.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    rollick.resume(run.path, 600)
    assert_same_run(train("ppo", "CartPole-v1", 600).path, run.path)


def test_an_episode_that_cannot_be_replayed_is_closed_as_truncated(capsys):
    run = train("ppo", lambda: Unrepeatable(10), 5)
    rollick.resume(run.path, 15, env=lambda: Unrepeatable(10))
    assert "closed as truncated" in capsys.readouterr().err
    (state,) = checkpoint.read(run.path / "checkpoints/last.safetensors", "training")
    steps = state["agent"]["rollout"]["steps"]
    assert np.flatnonzero(steps["ended"]).tolist() == [4, 14]
    assert np.flatnonzero(steps["terminated"]).tolist() == [14]
    assert [row["length"] for row in table(run.path, "episodes")] == ["10"]


def test_an_endless_episode_does_not_keep_its_actions_for_ever(monkeypatch, capsys):
    monkeypatch.setattr(action_log, "MAX_STEPS", 20)
    assert_resumes_exactly("ppo", lambda: lambda: Counter(7), n_envs=2)
    assert "not restored" not in capsys.readouterr().err
    run = train("ppo", lambda: Counter(1000), 50)
    assert rollick.resume(run.path, 60, env=lambda: Counter(1000)).timesteps == 60
    assert "too many to replay" in capsys.readouterr().err


def test_a_robot_is_not_made_to_replay_its_actions():
    class Robot(Counter):
        moves = 0

        def step(self, action):
            self.moves += 1
            return super().step(action)

    run, robot = train("ppo", Robot(50), 20, eval_env="train"), Robot(50)
    rollick.resume(run.path, 25, env=robot)
    assert robot.moves == 5


def test_python_objects_have_to_be_passed_again():
    def make(length):
        return Counter(int(length[0]))

    run = train("ppo", make, env_kwargs={"length": np.array([4])})
    with pytest.raises(rollick.InputError, match=r"\.make\).*Pass env= again"):
        rollick.resume(run.path, 300)
    with pytest.raises(rollick.InputError, match="Pass env_kwargs= again"):
        rollick.resume(run.path, 300, env=make)
    assert rollick.resume(run.path, 300, env=make, env_kwargs={"length": [4]}).timesteps == 300


def snapshot(path):
    return {file: file.read_bytes() for file in path.rglob("*.*") if file.name != ".lock"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_timesteps": 100}, "has done 200 steps"),
        ({"gamma": 0.5}, "gamma was 0.99 and cannot become 0.5"),
        ({"env": "Acrobot-v1"}, "observation space is"),
        ({"eval_frq": 5}, "Did you mean eval_freq"),
    ],
)
def test_a_refused_resume_changes_nothing(changes, message):
    run = train("ppo", "CartPole-v1")
    before = snapshot(run.path)
    with pytest.raises(rollick.InputError, match=message):
        rollick.resume(run.path, **{"n_timesteps": 400} | changes)
    assert snapshot(run.path) == before


def test_resuming_a_finished_run_trains_no_further():
    run = train("ppo", "CartPole-v1", 100, n_envs=3, eval_freq=50)
    before, evaluations = weights(run.path), table(run.path, "evaluations")
    assert rollick.resume(run.path).timesteps == 102
    np.testing.assert_array_equal(weights(run.path), before)
    assert table(run.path, "evaluations") == evaluations


def test_a_run_in_progress_cannot_be_resumed_as_well():
    def intrude(training):
        with pytest.raises(rollick.InputError, match="being trained by another process"):
            rollick.resume(training.path)
        training.stop()

    assert train("ppo", "CartPole-v1", callback=At(50, intrude)).timesteps == 50


def test_a_box2d_world_that_gymnasium_reuses(capsys):
    keywords = {"max_episode_steps": 100}
    assert_resumes_exactly("ppo", lambda: "BipedalWalker-v3", 700, (350, 550), env_kwargs=keywords)
    assert "not restored" not in capsys.readouterr().err


def test_a_wrapper_with_a_memory_of_rewards_is_noticed(capsys):
    run = train("ppo", "Pendulum-v1", 300, env_wrapper="gymnasium.wrappers.NormalizeReward")
    rollick.resume(run.path, 310)
    assert "gave other rewards" in capsys.readouterr().err


def test_stopping_adds_no_evaluation_and_so_keeps_the_same_best():
    straight, stopped = assert_resumes_exactly("ppo", lambda: "CartPole-v1", eval_freq=400)
    assert table(straight, "evaluations") == table(stopped, "evaluations")
    np.testing.assert_array_equal(weights(straight, "best"), weights(stopped, "best"))


def test_an_evaluation_that_fails_costs_no_training(tmp_path):
    class Broken(Counter):
        def step(self, action):
            raise OSError("unplugged")

    with pytest.raises(rollick.TrainingError, match=r"evaluation env 0 .* unplugged"):
        train("ppo", Counter, eval_env=Broken, eval_freq=1000)
    failed = rollick.resume(tmp_path / "logs/ppo/Counter_1", env=Counter, eval_env=Counter)
    assert_same_run(train("ppo", Counter).path, failed.path)


def test_scores_on_another_task_do_not_compete_for_best():
    run = train("ppo", "lab/Counter-v0", eval_freq=200, eval_env_kwargs={"length": 50})
    first = weights(run.path, "best")
    rollick.resume(run.path, 400, eval_env_kwargs={"length": 5})
    np.testing.assert_array_equal(weights(run.path, "best"), weights(run.path))
    np.testing.assert_array_equal(weights(run.path, 200), first)


def test_verbose_is_for_one_start_only():
    run = train("ppo", Counter, verbose=1)
    rollick.resume(run.path, 300, env=Counter, verbose=0)
    assert "verbose: 1" in (run.path / "settings.yaml").read_text()


def test_another_number_of_threads_gets_a_warning_where_it_changes_rounding(backend, capsys):
    run = train("ppo", "CartPole-v1", num_threads=2, backend=backend)
    rollick.resume(run.path, 210, num_threads=1)
    assert ("set num_threads to 2" in capsys.readouterr().err) == (backend == "torch")


def test_a_replay_that_fills_most_of_the_memory_resumes(monkeypatch):
    held, read = [], checkpoint.read

    def reading(path, *sections):
        held.extend(sections)
        return read(path, *sections)

    run = train("dqn", "CartPole-v1", 50)
    monkeypatch.setattr(checkpoint, "read", reading)
    monkeypatch.setattr(
        "rollick.data.replay.machine_memory", lambda: 1e9 * ("training" not in held)
    )
    assert rollick.resume(run.path, 60).timesteps == 60


def test_a_run_that_has_exported_its_replay_can_be_extended():
    run = train("dqn", "CartPole-v1", 30, save_replay_buffer="replay.npz")
    rollick.resume(run.path, 50)
    assert len(np.load("replay.npz")["rewards"]) == 30
    assert len(load_file(run.path / "replay_buffer.safetensors")["rewards"]) == 50


def test_a_refused_resume_leaves_the_best_checkpoint_in_its_place(tmp_path):
    run = train("dqn", "CartPole-v1", 30, eval_freq=30)
    (taken := tmp_path / "taken.npz").touch()
    before = sorted(run.path.rglob("*"))
    with pytest.raises(rollick.InputError, match="never overwritten"):
        rollick.resume(
            run.path, 50, env_kwargs={"max_episode_steps": 5}, save_replay_buffer=str(taken)
        )
    assert sorted(run.path.rglob("*")) == before


def test_scores_start_afresh_with_another_function():
    def long():
        return Counter(9)

    def short():
        return Counter(2)

    run = train("ppo", long, 20, eval_freq=20)
    rollick.resume(run.path, 40, env=short)
    (figures,) = checkpoint.read(run.path / "checkpoints" / "best.safetensors", "evaluation")
    assert figures["mean_return"] == 2


class Forgetful(Counter):
    def reset(self, *, seed=None, options=None):
        self.count, self.length = 0, self.np_random.integers(1, 20)
        return self.observe(), {}


def test_an_environment_that_drops_its_seed_still_repeats():
    assert_resumes_exactly("ppo", lambda: Forgetful, 200, (77,))
