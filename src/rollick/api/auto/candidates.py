"""Which candidates a task gets, and their settings. One is named like `ppo+memory+short`."""

import functools
import math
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
    "novelty": "curiosity that lasts across episodes",
    "her": "hindsight replay",
    "thrifty": "many updates for each step",
}
_SLOW_STEP, _FEW_STEPS = 2e-3, 10_000
"""From so many seconds a step, or below so many steps in the whole budget, each one counts."""
_GRADIENT_STEP, _MOST_GRADIENT_STEPS = 1e-3, 8
"""Roughly, in seconds. Updates get about as much time as a slow environment takes."""
_REPLAY_BYTES = 500_000_000
_AMPLE = 600
"""From so many seconds, larger networks that learn more gently end higher."""
_SETTINGS_OF_OPTIONS = {"memory": "memory", "curiosity": "curiosity", "grid": "grid_cnn"}
_COPYING, _FEWEST_COPIES = 0.02, 4
"""The share of the budget in which a turn's copies are made."""
_AN_EVALUATION, _LONGEST_EPISODE, _LONGEST_ALONE = 0.012, 0.03, 0.25
"""Shares of the budget: for one evaluation, and for an episode in a race or of a lone learner."""
_MOST_EPISODES = 8
_EVALUATING = 0.08
"""The share of a lone learner's steps."""


def is_slow(survey: Survey, seconds: float) -> bool:
    return survey.step_seconds >= min(_SLOW_STEP, seconds / _FEW_STEPS)


def why_no_race(survey: Survey, seconds: float) -> str | None:
    if not survey.can_be_copied:
        return "There is only one copy of the environment"
    if is_slow(survey, seconds):
        return "Steps are too slow to compare learners"
    if _affordable_copies(survey, seconds) < _FEWEST_COPIES:
        return "Copies take too long to make"
    if survey.episode_seconds > _LONGEST_EPISODE * seconds:
        return "Episodes are too long to compare learners"
    return None


def _affordable_copies(survey: Survey, seconds: float) -> int:
    return int(_COPYING * seconds / max(survey.copy_seconds or 0, 1e-9))


def names_for(survey: Survey, seconds: float) -> list[str]:
    """The likeliest to win come first."""
    replay = survey.replay_learner
    if why_no_race(survey, seconds):
        return [_lone_name(survey, is_thrifty=is_slow(survey, seconds) or survey.size == 1)]
    if survey.has_images:
        return ["ppo+curiosity" if survey.is_sparse else "ppo", "ppo+memory"]
    if survey.is_sparse:
        wide = "+noise" * survey.is_continuous
        # A grid is most often a partial view of a layout that changes.
        names = ["ppo+curiosity", *["ppo+memory+curiosity"] * survey.has_grid, f"ppo+novelty{wide}"]
        names += [f"{replay}{wide}", "ppo+memory+curiosity", f"ppo+long{wide}", "ppo", "ppo+memory"]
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
    for name in (_as_given(each, request) for each in names_for(survey, request.seconds)):
        try:
            settings = settings_of(name, survey, request)
        except InputError as error:
            problems.append(error)
        else:
            if all(settings.written() != each.written() for each in found.values()):
                found[name] = settings
    if found:
        return found
    if not why_no_race(survey, request.seconds):
        raise problems[0]
    return {"ppo+thrifty": settings_of("ppo+thrifty", survey, request)}


def _as_given(name: str, request: Request) -> str:
    """Without the questions that the user's own settings have answered."""
    learner, *options = name.split("+")
    wanted = dict.fromkeys(options, True)
    if "gamma" in request.given:
        wanted |= {"long": False, "short": False}
    if "curiosity" in request.given:
        wanted["novelty"] = False
    for option, setting in _SETTINGS_OF_OPTIONS.items():
        if setting in request.given:
            wanted[option] = bool(request.given[setting])
    parts = shipped_presets("auto.yaml")[learner]
    return "+".join([learner, *(each for each in wanted if wanted[each] and each in parts)])


def settings_of(name: str, survey: Survey, request: Request) -> Settings:
    learner, *options = name.split("+")
    parts = shipped_presets("auto.yaml")[learner]
    kinds = {
        "continuous": not survey.is_discrete,
        "discrete": not survey.is_continuous,
        "ample": request.seconds >= _AMPLE,
        "flags": survey.has_only_flags,
        "images": survey.has_images,
    }
    layers = [parts.get(key, {}) for key in ("base", *filter(kinds.get, kinds), *options)]
    is_alone = "thrifty" in options or not survey.can_be_copied
    own = functools.reduce(merge, layers)
    own = merge(own, _for_the_task(own, survey))
    own |= (_alone if is_alone else _in_a_race)(own, survey, request.seconds)
    given = {key: each for key, each in request.given.items() if key != "env"}
    with verbosity(0):
        return new_settings(learner, request.settings.env, own, given | {"preset": "none"})


def _for_the_task(own: dict[str, Any], survey: Survey) -> dict[str, Any]:
    # Flags keep their meaning as they are, where a rare one would be blown up.
    normalize: dict[str, Any] = {"norm_obs": not survey.has_only_flags, "epsilon": ANY_UNITS}
    # Rewards that are all far from 0, as in episodes of one step, must not be clipped alike.
    normalize["clip_reward"] = 10 ** min(
        max(math.ceil(math.log10(3 * survey.reward_size + 1)), 1), 4
    )
    values = {"normalize": normalize, "action_mask": survey.has_masks, "exp_name": "auto"}
    values |= {"center_filters": survey.has_images}
    if "gradient_steps" not in own:
        return values | {"rescale_actions": not survey.is_discrete}
    fitting = _REPLAY_BYTES // survey.observation_bytes
    return values | {"buffer_size": min(own["buffer_size"], fitting)}


def evaluation_seconds(survey: Survey, seconds: float) -> float:
    """A first guess."""
    return _episodes(survey, seconds) * (survey.episode_length or 0) * survey.step_seconds


def _episodes(survey: Survey, seconds: float) -> int:
    """In each evaluation."""
    count = int(_AN_EVALUATION * seconds / max(survey.episode_seconds, 1e-9))
    return min(max(count, 1), _MOST_EPISODES)


def _in_a_race(own: dict[str, Any], survey: Survey, seconds: float) -> dict[str, Any]:
    """Its evaluations go by the clock. With fewer copies, its updates come as often in steps."""
    copies, episodes = _affordable_copies(survey, seconds), _episodes(survey, seconds)
    values = {"eval_freq": ENDLESS, "eval_episodes": episodes}
    values["n_eval_envs"] = episodes if 2 * episodes <= copies else 1
    fewer = 2 ** max(math.ceil(math.log2(own["n_envs"] / max(copies, 1))), 0)
    period = "train_freq" if "gradient_steps" in own else "n_steps"
    return values | {"n_envs": max(own["n_envs"] // fewer, 1), period: own.get(period, 1) * fewer}


def _alone(own: dict[str, Any], survey: Survey, seconds: float) -> dict[str, Any]:
    """Its evaluations go by steps: in the training environment, they change what follows."""
    episodes = _episodes(survey, seconds)
    values: dict[str, Any] = {"n_envs": survey.size, "eval_episodes": episodes}
    is_evaluated = survey.episode_seconds <= _LONGEST_ALONE * seconds
    every = round(episodes * survey.longest_episode / _EVALUATING)
    values["eval_freq"] = every if is_evaluated else -1
    if not survey.can_be_copied:
        values["eval_env"] = "train"
    if "gradient_steps" in own:
        step = max(survey.step_seconds, _GRADIENT_STEP)
        count = min(int(step / _GRADIENT_STEP), _MOST_GRADIENT_STEPS)
        values["gradient_steps"] = survey.size * (1 if survey.has_images else count)
        values["learning_starts"] = min(round(seconds / step / 40), 1000)
    return values
