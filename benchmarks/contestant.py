"""Time one library on one case, in that library's own interpreter. `speed.py` runs this.

Reads a JSON job from the command line. After one short run to warm up, it makes a timed run for
each line of standard input, and prints the steps a second. The time covers the whole call: making
the environments and the network, training and, for Rollick, writing the run folder.
"""

import json
import sys
import tempfile
import time


def train_rollick(job: dict, steps: int, seed: int) -> int:
    import rollick

    with tempfile.TemporaryDirectory() as folder:
        run = rollick.train(
            job["algo"],
            job["env"],
            preset="none",
            n_timesteps=steps,
            seed=seed,
            eval_freq=-1,
            verbose=0,
            device="cpu",
            log_folder=folder,
            backend=job["backend"],
            **job["settings"],
        )
    return run.timesteps


def train_stable_baselines(job: dict, steps: int, seed: int) -> int:
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(job["threads"])
    settings = dict(job["settings"])
    envs = make_vec_env(job["env"], settings.pop("n_envs", 1), seed=seed)
    algorithm = getattr(stable_baselines3, job["algo"].upper())
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    return model.learn(steps).num_timesteps


def main() -> None:
    job = json.loads(sys.argv[1])
    train = {"rollick": train_rollick, "sb3": train_stable_baselines}[job["library"]]
    train(job, job["warm_up_steps"], seed=0)
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        steps = train(job, job["steps"], seed=int(line))
        print(steps / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
