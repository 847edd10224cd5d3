"""Which candidates a task gets, and their settings. One is named like `ppo+memory+short`."""

import functools
from typing import Any

from rollick.api.auto.request import Request
from rollick.api.auto.survey import Survey
from rollick.errors import InputError
from rollick.notices import verbosity
from rollick.runs.settings import new_settings
from rollick.settings.base import ANY_UNITS, Settings
from rollick.settings.budget import ENDLESS
from rollick.settings.merging import merge
from rollick.settings.resolve import shipped_presets

OPTIONS = {
    "long": "a long horizon",
    "short": "a short horizon",
    "noise": "wide exploration",
    "grid": "a CNN",
    "memory": "a memory",
    "curiosity": "curiosity",
    "her": "hindsight replay",
    "thrifty": "many updates for each step",
}
_SLOW_STEP, _FEW_STEPS = 2e-3, 10_000
"""From so many seconds a step, or below so many steps in the whole budget, each one counts."""
_GRADIENT_STEP, _MOST_GRADIENT_STEPS = 1e-3, 8
"""Roughly, in seconds. Updates get about as much time as a slow environment takes."""
_REPLAY_BYTES = 500_000_000
_EPISODES_AT_ONCE, _EPISODES_ALONE = 8, 3
_EVALUATING = 0.1
"""The share of a lone candidate's steps."""


def is_slow(survey: Survey, seconds: float) -> bool:
    return survey.step_seconds >= min(_SLOW_STEP, seconds / _FEW_STEPS)


def can_race(survey: Survey, seconds: float) -> bool:
    return survey.can_be_copied and not is_slow(survey, seconds)


def names_for(survey: Survey, seconds: float) -> list[str]:
    """The likeliest to win come first."""
    replay = survey.replay_learner
    if not can_race(survey, seconds):
        return [_lone_name(survey, is_thrifty=is_slow(survey, seconds) or survey.size == 1)]
    if survey.has_images:
        return ["ppo+curiosity" if survey.is_sparse else "ppo", "ppo+memory"]
    if survey.is_sparse:
        wide = "+noise" * survey.is_continuous
        names = ["ppo+curiosity", f"{replay}{wide}", "ppo+memory+curiosity", f"ppo+long{wide}"]
        names += ["ppo", "ppo+memory"]
    else:
        names = [f"{replay}", "ppo"] if survey.is_continuous else ["ppo", f"{replay}"]
        names += ["ppo+memory", "ppo+long", "ppo+short"]
        names += ["ppo+memory+short" if survey.has_only_flags else f"{replay}+short"]
    if survey.has_grid and not survey.is_sparse:
        names.insert(1, "ppo+grid")
    if survey.hides_state:
        names = ["ppo+memory", "ppo+memory+short", f"{replay}+memory", *names]
    if survey.has_goals:
        names.insert(0, f"{replay}+her")
    return [name for name in dict.fromkeys(names) if not name.startswith("None")]


def _lone_name(survey: Survey, is_thrifty: bool) -> str:
    """Nothing can be tried, so the look alone decides."""
    learner = (is_thrifty and survey.replay_learner) or "ppo"
    has_hindsight = survey.has_goals and learner != "ppo"
    wanted = {
        "thrifty": is_thrifty,
        "memory": survey.hides_state,
        "her": has_hindsight,
        "curiosity": survey.is_sparse and survey.returns is not None and not has_hindsight,
    }
    return "+".join([learner, *filter(wanted.get, wanted)])


def described(name: str) -> str:
    learner, *options = name.split("+")
    words = [OPTIONS[each] for each in options]
    listing = " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
    return learner.upper() + f" with {listing}" * bool(words)


def suitable(survey: Survey, request: Request) -> dict[str, Settings]:
    """By name: those that take the user's settings, and still differ from each other with them."""
    found: dict[str, Settings] = {}
    problems = []
    for name in names_for(survey, request.seconds):
        try:
            settings = settings_of(name, survey, request)
        except InputError as error:
            problems.append(error)
        else:
            if all(settings.written() != each.written() for each in found.values()):
                found[name] = settings
    if found:
        return found
    if can_race(survey, request.seconds):
        raise problems[0]
    return {"ppo+thrifty": settings_of("ppo+thrifty", survey, request)}


def settings_of(name: str, survey: Survey, request: Request) -> Settings:
    learner, *options = name.split("+")
    parts = shipped_presets("auto.yaml")[learner]
    kinds = {
        "continuous": not survey.is_discrete,
        "discrete": not survey.is_continuous,
        "flags": survey.has_only_flags,
        "images": survey.has_images,
    }
    layers = [parts.get(key, {}) for key in ("base", *filter(kinds.get, kinds), *options)]
    layers += [_for_the_task(learner, survey)]
    is_alone = "thrifty" in options or not survey.can_be_copied
    layers += [_alone(learner, survey, request) if is_alone else _in_a_race(survey)]
    own = functools.reduce(merge, layers)
    given = {key: each for key, each in request.given.items() if key != "env"}
    with verbosity(0):
        return new_settings(learner, request.settings.env, own, given | {"preset": "none"})


def _for_the_task(learner: str, survey: Survey) -> dict[str, Any]:
    # Flags keep their meaning as they are, where a rare one would be blown up.
    normalize = {"norm_obs": not survey.has_only_flags, "epsilon": ANY_UNITS}
    values = {"normalize": normalize, "action_mask": survey.has_masks, "exp_name": "auto"}
    values |= {"center_filters": survey.has_images}
    if learner == "ppo":
        return values | {"rescale_actions": not survey.is_discrete}
    return values | {"buffer_size": min(_REPLAY_BYTES // survey.observation_bytes, 1_000_000)}


def _in_a_race(survey: Survey) -> dict[str, Any]:
    """Its evaluations go by the clock. Where no episode has ended, each may be very long."""
    count = _EPISODES_AT_ONCE if survey.step_limit or survey.episode_length else 1
    return {"eval_freq": ENDLESS, "eval_episodes": count, "n_eval_envs": count}


def _alone(learner: str, survey: Survey, request: Request) -> dict[str, Any]:
    """Its evaluations go by steps: in the training environment, they change what follows."""
    seconds = max(survey.step_seconds, _GRADIENT_STEP)
    steps, length = request.seconds / seconds, survey.step_limit or survey.episode_length
    every = round(_EPISODES_ALONE * (length or steps) / _EVALUATING)
    values: dict[str, Any] = {"n_envs": survey.size, "eval_episodes": _EPISODES_ALONE}
    values["eval_freq"] = every if every < steps else -1
    if not survey.can_be_copied:
        values["eval_env"] = "train"
    if learner != "ppo":
        count = min(int(seconds / _GRADIENT_STEP), _MOST_GRADIENT_STEPS)
        values["gradient_steps"] = survey.size * (1 if survey.has_images else count)
        values["learning_starts"] = min(round(steps / 40), 1000)
    return values
