"""What to tell users who bring an environment or a space that is not Gymnasium's."""

from typing import Any

OLD_GYM = (
    "Rollick takes Gymnasium's environments and spaces, not those of the old gym package. Import "
    "gymnasium in its place, or convert the environment with Shimmy (pip install shimmy): "
    "shimmy.GymV21CompatibilityV0(env=...), or GymV26CompatibilityV0 from gym 0.26."
)
_HINTS = {
    "gym": OLD_GYM,
    "stable_baselines3": (
        "A Stable-Baselines3 VecEnv is not Gymnasium's Env. Pass it as env itself, to train, "
        "resume or evaluate; or pass the id or the function that makes one environment."
    ),
    "envpool": "Pass what envpool.make_gymnasium returns as env, or an id with vec_env=envpool.",
    "dm_env": "Convert a DeepMind environment with Shimmy (pip install shimmy).",
    "pettingzoo": "Rollick trains one agent. Wrap PettingZoo's environment as a gymnasium.Env.",
}


def conversion_hint(value: Any) -> str:
    """A sentence to append, if `value` or its class derives from one of another library's."""
    return next((f" {_HINTS[name]}" for name in packages_of(value) if name in _HINTS), "")


def packages_of(value: Any) -> list[str]:
    """Those that define a class, or an object's class, and its bases."""
    kind = value if isinstance(value, type) else type(value)
    return [str(each.__module__).partition(".")[0] for each in kind.__mro__]
