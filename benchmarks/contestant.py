"""Time one library on one case, in that library's own interpreter. `speed.py` runs this.

Reads a JSON job from the command line. After one short run to warm up, it makes a timed run for
each line of standard input, and prints the steps a second. The time covers the whole call: making
the environments and the network, training and, for Rollick, writing the run folder.
"""

import contextlib
import importlib
import json
import os
import sys
import tempfile
import time

import gymnasium


class MaskFromInfo(gymnasium.Wrapper):
    """MaskablePPO needs a method. This one costs next to nothing."""

    def reset(self, **arguments):
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action):
        *results, self.info = self.env.step(action)
        return *results, self.info

    def action_masks(self):
        return self.info["action_mask"]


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
            device=job.get("device", "cpu"),
            log_folder=folder,
            **job["options"],
            **job["settings"],
        )
    return run.timesteps


def build_peer(library, job: dict, seed: int):
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if name := {"qrdqn": "QRDQN", "crossq": "CrossQ"}.get(job["algo"]):
        library = importlib.import_module("sb3_contrib")
    settings, algorithm = dict(job["settings"]), getattr(library, name or job["algo"].upper())
    size, policy, network = settings.pop("n_envs", 1), "MlpPolicy", {}
    if settings.pop("atari", False):
        import ale_py  # noqa: F401  (it registers the games)

        envs, policy = VecFrameStack(make_atari_env(job["env"], size, seed=seed), 4), "CnnPolicy"
    elif job.get("is_masked"):
        from sb3_contrib import MaskablePPO

        algorithm = MaskablePPO
        envs = make_vec_env(job["env"], size, seed=seed, wrapper_class=MaskFromInfo)
    else:
        envs = make_vec_env(job["env"], size, seed=seed)
    network |= {key: settings.pop(key) for key in settings.keys() & {"net_arch", "n_quantiles"}}
    if memory := settings.pop("memory", None):
        from sb3_contrib import RecurrentPPO

        algorithm, policy, network["lstm_hidden_size"] = (
            RecurrentPPO,
            "MlpLstmPolicy",
            memory["dim"],
        )
    settings.pop("noise_type", None)  # The cases turn it off, which is the peers' default.
    device = job.get("device", "cpu")
    return algorithm(policy, envs, seed=seed, device=device, policy_kwargs=network, **settings)


def train_stable_baselines(job: dict, steps: int, seed: int) -> int:
    import stable_baselines3
    import torch

    torch.set_num_threads(job["threads"])
    return build_peer(stable_baselines3, job, seed).learn(steps).num_timesteps


def train_sbx(job: dict, steps: int, seed: int) -> int:
    """One model goes on learning, because JAX would compile again for each new one."""
    if "model" not in job:
        # XLA sizes its thread pool by the cores that the process may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["threads"]])
        import sbx

        job["model"] = build_peer(sbx, job, seed)
    before = job["model"].num_timesteps
    return job["model"].learn(steps, reset_num_timesteps=False).num_timesteps - before


def train_rejax(job: dict, steps: int, seed: int) -> int:
    """The whole run is one jitted function, which the warm-up compiles. It has gymnax's task."""
    if "model" not in job:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["threads"]])
    import jax
    import rejax

    if "model" not in job:
        settings = job["settings"]
        model = rejax.PPO.create(
            env=job["env"],
            agent_kwargs={"activation": "tanh"},
            num_envs=settings["n_envs"],
            num_steps=settings["n_steps"],
            num_epochs=settings["n_epochs"],
            num_minibatches=settings["n_envs"] * settings["n_steps"] // settings["batch_size"],
            max_grad_norm=0.5,
            total_timesteps=steps,
            eval_freq=steps,
            skip_initial_evaluation=True,
        )
        job["model"] = jax.jit(model.replace(eval_callback=lambda *_: 0).train)
    jax.block_until_ready(job["model"](jax.random.PRNGKey(seed)))
    return steps


def train_rltools(job: dict, steps: int, seed: int) -> int:
    """SAC. Its settings are C++ constants, so the warm-up compiles it for the timed run's size."""
    if "model" not in job:
        os.environ["MKL_NUM_THREADS"] = str(job["threads"])
        import rltools

        def make():
            # Its own examples stretch the actions like this.
            return gymnasium.wrappers.RescaleAction(gymnasium.make(job["env"]), -1, 1)

        size, (width, _) = job["settings"]["batch_size"], job["settings"]["net_arch"]
        with contextlib.redirect_stdout(sys.stderr):
            job["model"] = rltools.SAC(
                make,
                enable_evaluation=False,
                **dict.fromkeys(["ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"], size),
                **dict.fromkeys(["ACTOR_HIDDEN_DIM", "CRITIC_HIDDEN_DIM"], width),
                N_WARMUP_STEPS=job["settings"]["learning_starts"],
                STEP_LIMIT=job["steps"],
            )
    state = job["model"].State(seed)
    for _ in range(steps):
        state.step()
    return steps


def main() -> None:
    job = json.loads(sys.argv[1])
    if "cores" in job and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["cores"]])
    peers = {"SB3": train_stable_baselines, "SBX": train_sbx, "Rejax": train_rejax}
    peers |= {"RLtools": train_rltools}
    train = peers.get(job["library"], train_rollick)
    train(job, job["warm_up_steps"], seed=0)
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        steps = train(job, job["steps"], seed=int(line))
        print(steps / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
