import rollick


def test_ppo_learns_to_balance_the_pole(tmp_path):
    run = rollick.train("ppo", "CartPole-v1", n_timesteps=30_000, seed=0, log_folder=tmp_path)
    assert run.backend == "kernels"
    # A random policy scores about 22.
    assert rollick.evaluate(rollick.load(run.path), episodes=5).mean_return > 150
