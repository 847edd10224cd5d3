"""A run's own policy and tables, and a function in a policy's place."""

import pandas as pd
import pytest

import rollick

from helpers import table, train


def test_a_run_gives_its_policy_and_its_tables():
    run = train("ppo", "CartPole-v1", 100)
    assert rollick.evaluate(run.policy) == rollick.evaluate(rollick.load(run.path))
    returns = [float(row["return"]) for row in table(run.path, "episodes")]
    assert pd.DataFrame(run.table())["return"].tolist() == returns != []
    assert run.table("pretraining") == {}
    with pytest.raises(rollick.InputError, match="tables are episodes, metrics"):
        run.table("episode")


def test_a_function_plays_the_episodes_that_a_policy_would():
    policy, keywords = train("ppo", "CartPole-v1", 100).policy, {"sutton_barto_reward": True}
    options = {"env": "CartPole-v1", "episodes": 5, "seed": 3, "env_kwargs": keywords}
    baseline = rollick.evaluate(lambda observation: policy.predict(observation)[0], **options)
    assert baseline == rollick.evaluate(policy, **options) and baseline.mean_return == -1
    with pytest.raises(rollick.InputError, match="a function and env"):
        rollick.evaluate(lambda observation: 0)
