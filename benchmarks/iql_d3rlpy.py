"""d3rlpy's IQL on Pendulum data, for `iql_peer.py`. Prints its gradient steps a second and score.

It runs in an environment of its own, since d3rlpy 2.8.1 pins an old Gymnasium.
"""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch


def episode_return(learner: d3rlpy.algos.IQL, seed: int) -> float:
    env, total, is_over = gymnasium.make("Pendulum-v1"), 0.0, False
    observation, _ = env.reset(seed=seed)
    while not is_over:
        observation, reward, _, is_over, _ = env.step(learner.predict(observation[None])[0])
        total += reward
    return total


def main() -> None:
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    d3rlpy.seed(job["seed"])
    data, scalers = np.load(job["data"]), d3rlpy.preprocessing
    names = "observations", "actions", "rewards", "terminals", "timeouts"
    dataset = d3rlpy.dataset.MDPDataset(*(data[name] for name in names))
    learner = d3rlpy.algos.IQLConfig(
        observation_scaler=scalers.StandardObservationScaler(),
        action_scaler=scalers.MinMaxActionScaler(np.array([-2.0]), np.array([2.0])),
    ).create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    learner.fit(dataset, 1, 1, **quiet)  # Fitting the scalers is not part of the time.
    start = time.perf_counter()
    learner.fit(dataset, job["steps"], job["steps"], **quiet)
    speed = job["steps"] / (time.perf_counter() - start)
    print(json.dumps([speed, np.mean([episode_return(learner, each) for each in job["episodes"]])]))


if __name__ == "__main__":
    main()
