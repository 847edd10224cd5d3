"""The training jobs that the speed benchmarks share."""

CARTPOLE = {
    "algo": "ppo",
    "env": "CartPole-v1",
    "settings": {"n_envs": 4, "n_steps": 128, "batch_size": 128, "n_epochs": 4},
    "steps": 51_200,
    "warm_up_steps": 2048,
}
CHEETAH = {
    "algo": "ppo",
    "env": "HalfCheetah-v5",
    "settings": {},
    "steps": 20_480,
    "warm_up_steps": 2048,
}
DOOR_KEY = {
    "algo": "ppo",
    "env": "MiniGrid-DoorKey-8x8-v0",
    "settings": {
        "vec_env": "envpool",
        "n_envs": 16,
        "n_steps": 128,
        "batch_size": 512,
        "n_epochs": 3,
    },
    "steps": 51_200,
    "warm_up_steps": 2048,
}
DQN = {
    "algo": "dqn",
    "env": "CartPole-v1",
    "settings": {
        "net_arch": [256, 256],
        "batch_size": 64,
        "train_freq": 256,
        "gradient_steps": 128,
        "learning_starts": 0,
    },
    "steps": 10_240,
    "warm_up_steps": 1024,
}
# The two of these have RL Zoo's settings.
QRDQN = DQN | {
    "algo": "qrdqn",
    "settings": DQN["settings"]
    | {"n_quantiles": 10, "learning_rate": 2.3e-3, "target_update_interval": 10}
    | {"buffer_size": 100_000, "exploration_fraction": 0.16, "exploration_final_eps": 0.04},
}
CROSSQ = {
    "algo": "crossq",
    "env": "Pendulum-v1",
    "settings": {"net_arch": [256, 256], "policy_delay": 2},
    "steps": 500,
    "warm_up_steps": 200,
}
PONG = {
    "algo": "ppo",
    "env": "PongNoFrameskip-v4",
    "settings": {"atari": True, "n_envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 4},
    "steps": 8192,
    "warm_up_steps": 1024,
}
TAXI = {
    "algo": "ppo",
    "env": "Taxi-v4",
    "settings": {
        **{"n_envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 10},
        **{"learning_rate": 1e-3, "gamma": 0.9, "ent_coef": 0.03},
    },
    "is_masked": True,
    "steps": 20_480,
    "warm_up_steps": 2048,
}
# The memory of `ppo-trxl`.
TRXL = {"kind": "trxl", "layers": 3, "heads": 4, "dim": 384, "length": 119, "positions": "absolute"}


def lstm(dim: int, steps: int, **settings) -> dict:
    """The actor and the critic have an LSTM each. For SB3 this is sb3-contrib's RecurrentPPO."""
    settings["memory"] = {"kind": "lstm", "dim": dim}
    return CARTPOLE | {"settings": settings, "steps": steps, "warm_up_steps": 1024}


def pendulum(algo: str, width: int, batch_size: int, steps: int, starts: int = 0) -> dict:
    settings = {
        "net_arch": [width, width],
        "batch_size": batch_size,
        "learning_starts": starts,
        "noise_type": None,
    }
    return {
        "algo": algo,
        "env": "Pendulum-v1",
        "settings": settings,
        "steps": steps,
        "warm_up_steps": 200,
    }
