"""Writes the fixtures of the installed release to a new folder beside this file, named after it.

Run it once for each release, from `tests`: python -m released.make
"""

import contextlib
import json
import shlex
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import yaml

import rollick
from rollick.cli.main import main

from released import behaviour, interface, user_code

HERE = Path(__file__).resolve().parent
STEPS = 106
"""It ends in the middle of an episode and of a rollout."""
SWEEP = "sweep --algo a2c --seeds 0 1 --vary gamma:0.9 -n 40 --preset none -f sweep --n-jobs 1"

SHORT = {"max_episode_steps": 25}
SMALL = {"seed": 0, "eval_freq": -1, "device": "cpu", "num_threads": 1, "learning_rate": 0.003}
ROLLOUT = {"net_arch": [8], "n_steps": 16}
PPO = ROLLOUT | {"batch_size": 16, "n_epochs": 2}
REPLAY = {"net_arch": [8], "batch_size": 16, "learning_starts": 30, "buffer_size": 150}
BY_ALGORITHM = {"ppo": PPO, **dict.fromkeys(("a2c", "maa2c", "reinforce"), ROLLOUT)}
KEEPS_ALL = {"eval_freq": 50, "eval_episodes": 1, "save_freq": 60}
ATTENTION = {"dim": 8, "heads": 2, "length": 4, "chunk_length": 4}
RND = {"embedding": 4, "net_arch": [4], "warm_up_rollouts": 1}
BRIEF_PRETRAINING = {"n_iterations": 1, "n_steps": 5, "batch_size": 16, "n_eval_episodes": 1}

TRAINED = {
    "ppo-gsde-normalized-stacked": (
        "Pendulum-v1",
        KEEPS_ALL | {"use_sde": True, "normalize": True, "frame_stack": 3, "n_envs": 2},
    ),
    "ppo-nested": ("released/Nested-v0", {"normalize": True, "curiosity": RND}),
    "ppo-own-code": (
        "CartPole-v1",
        {
            "features_extractor_class": user_code.Encoder,
            "features_extractor_kwargs": {"features": 6},
            "curiosity": RND | {"target": user_code.Encoder},
            "env_wrapper": [(user_code.Scaled, {"factor": 0.1})],
            "callback": [(user_code.Noting, {"name": "length"})],
        },
    ),
    "ppo-cloned": (
        "Pendulum-v1",
        {"pretrain_buffer": "pendulum.safetensors", "pretrain": BRIEF_PRETRAINING},
    ),
    "ppo-minigrid": ("MiniGrid-Empty-5x5-v0", {"minigrid": {"view_size": 3}}),
    "a2c-minigrid-pixels": (
        "MiniGrid-Empty-5x5-v0",
        {"minigrid": {"pixels": True, "view_size": 3, "tile_size": 4}, "learning_rate": 1e-4},
    ),
    "a2c-atari": (
        "ALE/Breakout-v5",
        {
            "atari": {"screen_size": 36},
            "env_kwargs": {"max_num_frames_per_episode": 200},
            "learning_rate": 1e-4,
        },
    ),
    "a2c-camera-reconstruction": (
        "released/Camera-v0",
        {"memory": {"kind": "gru", "dim": 4, "reconstruction_coef": 0.1}, "learning_rate": 3e-4},
    ),
    "maa2c-gru": ("released/Nested-v0", {"memory": {"kind": "gru", "dim": 4, "layers": 2}}),
    "reinforce-switches": (
        "released/Switches-v0",
        {
            "baseline": False,
            "activation_fn": "gelu",
            "env_wrapper": [{"rollick.envs.tasks.masked.Masked": {"indices": [2]}}],
        },
    ),
    "dqn-priorities-rnd": (
        "CartPole-v1",
        KEEPS_ALL
        | {"prioritized_replay": True, "double_q": True, "n_steps": 3, "curiosity": RND}
        | {"frame_stack": 2, "normalize": True, "target_update_interval": 20},
    ),
    "dqn-gtrxl": ("CartPoleNoVel-v1", {"memory": ATTENTION | {"kind": "gtrxl"}, "dueling": True}),
    "sac-discrete": ("CartPole-v1", {"save_replay_buffer": True}),
    "sac-discrete-trxl": (
        "rollick:rollick/Recall-v0",
        {
            "memory": ATTENTION | {"kind": "trxl", "positions": "learned", "learned_positions": 16},
            "train_freq": 4,
        },
    ),
    "sac-gsde": ("Pendulum-v1", {"use_sde": True, "sde_sample_freq": 4, "train_freq": 4}),
    "sac-her": ("released/Reach-v0", {"her": True, "normalize": True}),
    "tqc-stacked": ("Pendulum-v1", {"n_quantiles": 5, "frame_stack": 2, "train_freq": 4}),
    "td3": ("Pendulum-v1", {"masked_indices": [1]}),
    "td3-inherited": ("Pendulum-v1", {"trained_agent": "runs/td3"}),
    "ddpg-gru": (
        "Pendulum-v1",
        {"memory": {"kind": "gru", "dim": 4}, "noise_type": "ornstein-uhlenbeck", "train_freq": 4},
    ),
}
"""Each name starts with its algorithm."""

TIME_LIMIT = {"gymnasium.wrappers.time_limit.TimeLimit": SHORT}
ZOO = {
    "ppo_lstm-zoo": (
        "PendulumNoVel-v1",
        PPO
        | {"policy": "MlpLstmPolicy", "policy_kwargs": "dict(lstm_hidden_size=4)"}
        | {"env_wrapper": [TIME_LIMIT, "sb3_contrib.common.wrappers.TimeFeatureWrapper"]},
    ),
    "ddpg-zoo": (
        "Pendulum-v1",
        REPLAY | {"env_wrapper": [TIME_LIMIT, "rl_zoo3.wrappers.HistoryWrapper"]},
    ),
    "dqn-zoo-pixels": (
        "released/Picture-v0",
        REPLAY
        | {"policy": "CnnPolicy", "frame_stack": 2, "net_arch": []}
        | {"learning_rate": 1e-3, "gamma": 0.1}
        | {
            "env_wrapper": [
                {"rl_zoo3.wrappers.FrameSkip": {"skip": 2}},
                {"rl_zoo3.wrappers.YAMLCompatResizeObservation": {"shape": [4, 4]}},
            ]
        },
    ),
}
ROBOT = {
    "model": {"hidden_layer_size": [8], "batch_size": 8, "tau": 0.1, "learning_rate_actor": 0.003},
    "training": {"max_steps_per_episode": 25, "base_results_dir": "logs"},
    "rollick": {"learning_starts": 30, "buffer_size": 150, "batch_size": 16, "eval_freq": -1},
}
TRXL = (
    "ppo-trxl --gym-id poc --num-envs 2 --num-steps 16 --num-minibatches 2 --update-epochs 1 "
    f"--trxl-num-layers 2 --trxl-dim 8 --trxl-memory-length 4 --total-timesteps {STEPS} "
    "--cuda false -params eval_freq:-1 log_resources:false num_threads:1"
)
COMMANDS = {
    "ppo-trxl-command": TRXL,
    **{
        f"robot-{model.lower()}": f"robot train --config-file robot.yaml -n {STEPS} --seed 0 "
        f"--device cpu --num-threads 1 --set model.name:{model} {keys}"
        for model, keys in {
            "DQNMA": "environment.environment_type:slope",
            "SAC": "model.dropout_rate:0.1 model.weight_decay:1e-3 model.learning_rate_critic:1e-3",
        }.items()
    },
}


def command(words):
    assert main(shlex.split(words)) == 0


def write_runs():
    """Yields each one's name once it is the only run in `logs`."""
    for name, (env, own) in TRAINED.items():
        algo = name.partition("-")[0]
        usual = {"gym_packages": ["released.user_code"]} if "released/" in env else {}
        usual = usual or {"env_kwargs": SHORT}
        settings = SMALL | BY_ALGORITHM.get(algo, REPLAY) | usual | own
        rollick.train(algo, env, n_timesteps=STEPS, preset="none", **settings)
        yield name
    for name, (env, entry) in ZOO.items():
        Path("zoo.yml").write_text(yaml.safe_dump({env: {"policy": "MlpPolicy"} | SMALL | entry}))
        command(f"train --algo {name.partition('-')[0]} --env {env} -conf zoo.yml -n {STEPS}")
        yield name
    Path("robot.yaml").write_text(yaml.safe_dump(ROBOT))
    for name, words in COMMANDS.items():
        command(words)
        yield name


def record(run, folder):
    """Returns what resuming it gives, and stores how each of its checkpoints acts."""
    space, random = rollick.load(run).observation_space, np.random.default_rng(0)
    # Wide scales, or a policy this young would take one action throughout.
    scales = np.exp(random.uniform(-3, 2, sum(behaviour.EPISODE_LENGTHS)))
    seen = [gymnasium.spaces.flatten(space, user_code.draw(space, random, each)) for each in scales]
    taken = {file.stem: behaviour.actions(file, np.array(seen)) for file in run.glob("*/*.safe*")}
    np.savez_compressed(folder / f"{run.name}.npz", observations=seen, **taken)
    return behaviour.resumed(run)


def entry_points():
    """The names in Rollick's own specs, which Gymnasium and Minari store as JSON."""
    specs = [*gymnasium.registry.values()]
    specs += [wrapper for spec in specs for wrapper in spec.additional_wrappers]
    return sorted({each.entry_point for each in specs if str(each.entry_point)[:8] == "rollick."})


def write_json(name, values):
    Path(name).write_text(json.dumps(values, indent=1, sort_keys=True) + "\n")


def make(target):
    write_json("interface.json", {part: interface.describe(part) for part in interface.PARTS})
    write_json("entry_points.json", entry_points())
    shutil.rmtree("logs")
    rollick.collect(None, "Pendulum-v1", 60, "pendulum.safetensors", env_kwargs=SHORT)
    rollick.collect(None, "released/Nested-v0", 30, "nested.npz")
    command(SWEEP)
    for folder in ("runs", "actions"):
        Path(folder).mkdir()
    for name in write_runs():
        (file,) = Path("logs").rglob("run.json")
        file.parent.rename(Path("runs", name))
    # The first release's oldest runs lie outside its folder.
    older = [run for run in HERE.glob("format-*") if not any(HERE.glob(f"*/actions/{run.name}.*"))]
    runs = sorted([*older, *Path("runs").iterdir()])
    write_json("resumed.json", {run.name: record(run, Path("actions")) for run in runs})
    for needless in (*Path().rglob("*.png"), *Path().rglob(".lock")):
        needless.unlink()

    target.mkdir()
    kept = "runs actions sweep interface.json entry_points.json resumed.json"
    for name in (*kept.split(), "pendulum.safetensors", "nested.npz"):
        shutil.move(name, target)


if __name__ == "__main__":
    if (target := HERE / rollick.__version__).exists():
        raise SystemExit(f"{target} exists, and a release's fixtures are never made again.")
    # Relative paths in a scratch folder keep this machine's own out of the fixtures.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make(target)
