"""From the robot's config file to settings."""

from pathlib import Path
from typing import Any, NamedTuple

from rollick.algorithms import ALGORITHMS
from rollick.compat.robot_config import Config, Phase
from rollick.envs.rendering import require_display
from rollick.envs.tasks.two_wheel.options import Options
from rollick.errors import InputError
from rollick.settings.families import robot_action_mode
from rollick.settings.file_names import safe_name
from rollick.settings.merging import merge
from rollick.settings.schedules import Schedule

_USUAL_LIMIT = 2000
_Q_LEARNERS = "dqn", "qrdqn"
_EPSILON = {
    "eps_init": "exploration_initial_eps",
    "eps_end": "exploration_final_eps",
    "epsilon_decay_type": "exploration_schedule",
    **{f"stretched_{letter}": f"stretched_{letter.lower()}" for letter in "ABC"},
}


class Translation(NamedTuple):
    settings: dict[str, Any]
    unused: dict[str, str]
    """Why each key that was given has no effect."""


def algorithm(config: Config) -> str:
    return "dqn" if config.model.name == "dqnma" else config.model.name


def task(config: Config, phase: Phase) -> tuple[str, dict[str, Any]]:
    """The environment's id and arguments, without a window."""
    section, limit = config.environment, phase.max_steps_per_episode
    is_timed = section.goal_type != "distance"
    if is_timed and limit and section.goal_step > limit:
        part = "training" if phase is config.training else "testing"
        raise InputError(
            f"environment.goal_step is {section.goal_step}, but {part}.max_steps_per_episode "
            f"ends each episode after {limit}, so the goal can never be reached. Change one."
        )
    follows = section.goal_type == "command"
    mode = robot_action_mode(algorithm(config), must_steer=follows)
    mode = "pairs" if config.model.name == "dqnma" else mode
    given = section.model_dump(include=set(Options.model_fields), exclude_unset=True)
    name = "Follow" if follows else "Balance" if is_timed else section.environment_type.title()
    limits = {"max_episode_steps": limit} if limit else {}
    return f"rollick/TwoWheel{name}-v0", {"action_mode": mode, **given, **limits}


def has_window(config: Config) -> bool:
    try:
        require_display("DISPLAY")
    except InputError:
        return False
    return config.environment.render_mode == "gui"


def always_unused(config: Config) -> dict[str, str]:
    """Why some keys have no effect, in a test as in training."""
    unused = dict.fromkeys(config.retired_keys(), "the original has dropped these too")
    if config.environment.render_mode == "gui" and not has_window(config):
        unused["environment.render_mode"] = "there is no display for a window"
    return unused


def translate(config: Config) -> Translation:
    training, section = config.training, config.environment
    env, keywords = task(config, training)
    limit = keywords.get("max_episode_steps", max(_USUAL_LIMIT, section.goal_step))
    # A robot that only stands would otherwise spend most of the run being evaluated.
    shorter = {"max_episode_steps": min(limit, max(_USUAL_LIMIT, section.goal_step))}
    settings = {
        "algo": algorithm(config),
        "env": env,
        "env_kwargs": keywords,
        "eval_env_kwargs": keywords | shorter,
        "exp_name": config.run.name,
        "log_folder": str(Path(training.base_results_dir) / safe_name(config.run.name)),
        "capture_video": section.video_mode,
    }
    if episodes := training.num_train_episodes:
        settings |= {"n_episodes": episodes, "n_timesteps": episodes * limit}
    if has_window(config):
        settings |= {"env_kwargs": keywords | {"render_mode": "human"}, "n_envs": 1}
    unused = always_unused(config)
    for part in (_network, _updates, _exploration, _leftovers):
        own = part(config)
        settings, unused = settings | own.settings, unused | own.unused
    given = {
        f"{name}.{key}"
        for name, keys in config.written().items()
        if isinstance(keys, dict)
        for key in keys
    }
    given |= {name for name, value in config if value is not None}
    present = {name: value for name, value in settings.items() if value is not None}
    return Translation(
        merge(present, config.rollick), {key: why for key, why in unused.items() if key in given}
    )


def _network(config: Config) -> Translation:
    model, unused = config.model, dict[str, str]()
    widths = model.h_units
    if model.hidden_layer_size is not None:
        widths, unused = model.hidden_layer_size, {"model.h_units": "hidden_layer_size is given"}
    settings: dict[str, Any] = {"net_arch": widths, "gamma": model.gamma}
    for key, name in (("weight_decay", "layer_weight_decay"), ("dropout_rate", "dropout")):
        values, layers = getattr(model, key), len(widths or []) or 2
        if any(values) and len(values) not in (1, layers):
            raise InputError(
                f"model.{key} has {len(values)} values, for {layers} hidden layers. "
                "Give one for each, or one for all."
            )
        if any(values):
            settings[name] = values * (layers // len(values))
    actor, critic = (_rate(config, f"learning_rate_{name}") for name in ("actor", "critic"))
    settings["learning_rate"] = actor
    if algorithm(config) in _Q_LEARNERS:
        unused["model.learning_rate_critic"] = "DQN has one network, at learning_rate_actor"
    elif critic != actor:
        settings["critic_learning_rate"] = critic
    return Translation(settings, unused)


def _rate(config: Config, key: str) -> float | str | None:
    try:
        value = getattr(config.model, key)
        return None if value is None else Schedule.parse(value).written()
    except ValueError as error:
        raise InputError(f"model.{key}: {error}.") from None


def _updates(config: Config) -> Translation:
    model, algo, n_step = config.model, algorithm(config), config.training.n_step or None
    # The file's counts of steps are those of one robot.
    settings: dict[str, Any] = {"n_envs": 1} if model.batch_size else {}
    if "train_freq" in ALGORITHMS[algo].settings_class().names():
        if model.batch_size:
            # The original's file calls it the steps between updates, but its code does this.
            settings |= {"batch_size": model.batch_size, "train_freq": 1, "gradient_steps": 1}
        if model.tau is not None and algo in _Q_LEARNERS:
            settings["target_update_interval"] = 1
        if "n_step" in config.training.model_fields_set:
            settings["n_steps"] = n_step or 1
        return Translation(settings | {"tau": model.tau}, {})
    unused = {"model.tau": "policy gradients have no target network"}
    if n_step and algo == "reinforce":
        unused["training.n_step"] = "REINFORCE learns from whole episodes"
    elif n_step:
        unused["model.batch_size"] = "an update comes every n_step steps"
        return Translation(settings | {"n_steps": n_step, "gae_lambda": 1}, unused)
    return Translation(settings | {"n_steps": model.batch_size}, unused)


def _exploration(config: Config) -> Translation:
    section = config.epsilon_greedy
    unused = {"epsilon_greedy.eps_decay": "epsilon follows the fraction of training that is done"}
    if algorithm(config) not in _Q_LEARNERS:
        why = f"{config.model.name.upper()} does not explore with an epsilon"
        keys = [*(f"epsilon_greedy.{key}" for key in _EPSILON), "training.epsilon_decay_type"]
        return Translation({}, dict.fromkeys(keys, why) | unused)
    if section.epsilon_decay_type:
        unused["training.epsilon_decay_type"] = "epsilon_greedy has its own"
    elif earlier := config.training.epsilon_decay_type:
        section = section.model_copy(update={"epsilon_decay_type": earlier})
    if section.epsilon_decay_type != "stretched":
        why = "epsilon_decay_type is not stretched"
        unused |= {f"epsilon_greedy.stretched_{letter}": why for letter in "ABC"}
    settings = {name: getattr(section, key) for key, name in _EPSILON.items()}
    is_given = section.model_fields_set & _EPSILON.keys()
    return Translation(settings | {"exploration_fraction": 1} if is_given else {}, unused)


def _leftovers(config: Config) -> Translation:
    section = config.environment
    unused: dict[str, str] = {}
    is_timed, is_transient = section.goal_type != "distance", section.reward == "transient"
    if not is_transient:
        why = "the penalties belong to reward: transient"
        unused |= dict.fromkeys(("distance_to_goal_penalty", "time_penalty"), why)
    if is_timed:
        unused |= dict.fromkeys(
            ("x_distance_to_goal", "distance_to_goal_penalty"), "the goal is a time"
        )
    elif not is_transient:
        unused["goal_step"] = "the goal is a distance"
    if task(config, config.training)[1]["action_mode"].startswith("continuous"):
        unused["target_velocity_change"] = "a continuous action is the target itself"
    if section.enable_keyboard:
        unused["enable_keyboard"] = "the keyboard steers only in `rollick robot drive`"
    unused = {f"environment.{key}": why for key, why in unused.items()}
    if not config.training.save_model_weights:
        unused["training.save_model_weights"] = "a run always keeps what it needs to resume"
    unused["load_model_weights_path"] = "training starts afresh unless -i names a run"
    unused["mode"] = "the command says what to do"
    if config.training.device.lower() != "gpu":
        unused["gpu_id"] = "training.device is not gpu"
    return Translation({}, unused)
