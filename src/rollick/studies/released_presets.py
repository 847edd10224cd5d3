"""What release 0.1.0 made of the same request, so that its sweeps go on with their own settings."""

from pathlib import Path
from typing import Any

from rollick.compat import zoo
from rollick.runs.folder import read_settings
from rollick.runs.settings import Request
from rollick.settings.base import Settings
from rollick.settings.own_algorithm import is_own
from rollick.settings.plain import from_plain
from rollick.settings.resolve import changed, preset, resolve

_CARTPOLE = {"gamma": 0.98, "gae_lambda": 0.8}
_ADDED = {
    ("ppo", "PongNoFrameskip"): "atari",
    ("ppo", "any popgym"): None,
    **{
        (algo, "rollick/TwoWheelSlope"): "robot"
        for algo in ("ppo", "a2c", "maa2c", "reinforce", "dqn")
    },
}
"""The presets that the release lacks, with the family whose preset served in their place."""


def as_released(request: Request, algo: Any, file: Path | None, given: dict[str, Any]) -> Settings:
    """`algo` is the name that was asked for. Whatever `file` or `given` sets stays as it is."""
    settings, in_file = request.settings, read_settings(file) if file else {}
    if is_own(settings.algo):
        return settings
    is_zoos = zoo.is_zoo_file(in_file) or "policy" in in_file
    if zoo.is_zoo_file(in_file):
        in_file = zoo.entry(in_file, settings.env, settings.atari is not None, file)
    layers = (zoo.translate(each, settings.algo) for each in (in_file, given))
    asked = settings.overlay(*map(settings.translate, layers))

    former: dict[str, Any] = {}
    if settings.algo == "ppo" and request.preset_name == "CartPole":
        on = "normalize" in asked
        former |= _CARTPOLE | {"normalize": {"norm_obs": on, "norm_reward": on}}
        former["ent_coef"] = 0.0 if settings.curiosity is None else 0.001
    if (added := (settings.algo, request.preset_name)) in _ADDED:
        kind, family = type(settings), _ADDED[added]
        earlier = resolve(kind, settings.algo, *request.layers, {"env": "unlisted"}, family=family)
        keys = {*preset(kind, settings.env, "popgym"), "memory", "previous_action"}
        former |= {key: x for key, x in from_plain(earlier.written()).items() if key in keys}
    if settings.algo == "dqn" and request.preset_name == "CartPole":
        former |= {"n_steps": 1, "learning_rate": "lin_2.3e-3"}
    if settings.atari is not None:
        former["atari"] = {"forced_fire": False}
    if settings.memory is not None and str(algo or in_file.get("algo")).lower() == "ppo_lstm":
        former["memory"] = former.get("memory", {}) | {"chunk_length": None}
    if is_zoos and settings.algo in ("ppo", "a2c"):
        former["optimizer_kwargs"] = {"eps": None}
    both = settings.overlay(former, asked)
    return changed(settings, {name: both[name] for name in former})
