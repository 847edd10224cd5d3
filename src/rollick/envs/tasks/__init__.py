"""The environments that Rollick registers with Gymnasium."""

import dataclasses
from typing import Any

import gymnasium
from gymnasium.envs.registration import WrapperSpec, find_highest_version, get_env_id

# The entries that are velocities, as in RL Baselines3 Zoo.
VELOCITIES = {
    "CartPole": [1, 3],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
}
_ROBOTS: dict[str, tuple[int | None, dict[str, Any]]] = {
    "TwoWheelFlat": (2000, {}),
    "TwoWheelSlope": (2000, {"environment_type": "slope", "x_distance_to_goal": 40}),
    "TwoWheelBalance": (None, {"goal_type": "time"}),
    "TwoWheelFollow": (
        None,
        {"goal_type": "command", "goal_step": 1000}
        | {"robot": "desk", "action_mode": "continuous_per_wheel", "target_velocity_change": 1.25},
    ),
}


def register_tasks() -> None:
    gymnasium.register("rollick/Recall-v0", f"{__name__}.recall:Recall", max_episode_steps=96)
    for name, (limit, arguments) in _ROBOTS.items():
        entry = f"{__name__}.two_wheel.env:TwoWheel"
        gymnasium.register(f"rollick/{name}-v0", entry, max_episode_steps=limit, kwargs=arguments)
    for name, indices in VELOCITIES.items():
        version = find_highest_version(None, name)
        mask = WrapperSpec("Masked", f"{__name__}.masked:Masked", {"indices": indices})
        spec = dataclasses.replace(
            gymnasium.registry[get_env_id(None, name, version)],
            id=get_env_id(None, f"{name}NoVel", version),
            additional_wrappers=(mask,),
            vector_entry_point=None,
        )
        # RL Zoo registers the same tasks under the same ids.
        gymnasium.registry.setdefault(spec.id, spec)
