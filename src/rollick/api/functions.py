"""The public functions: `train`, `resume`, `load`, `evaluate` and `export`."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from rollick.algorithms import is_auto
from rollick.api import session
from rollick.api.auto import functions as auto
from rollick.api.resuming import resume_with_callbacks
from rollick.api.session import Run
from rollick.data.preprocessor import Preprocessor
from rollick.envs.building import Recipe, build_envs
from rollick.envs.vector.group import warn_of_unused_masks
from rollick.envs.vector.sb3 import convert_sb3_envs, from_sb3_vec_env
from rollick.errors import InputError
from rollick.inference.environment import policy_task
from rollick.inference.export import write_policy
from rollick.inference.policy import Policy, reporting_divergence
from rollick.notices import awaiting_headline, verbosity
from rollick.offline.controllers import under_control
from rollick.randomness import own_globals
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder, find_checkpoint, read_settings
from rollick.runs.paths import pinned_cwd
from rollick.runs.saved_settings import loaded_settings
from rollick.runs.settings import (
    ENCODER,
    request,
    stored_settings,
)
from rollick.runs.storage import PathLike, as_path
from rollick.settings import stored
from rollick.settings.fields import as_list, at_least
from rollick.settings.policy_gradient import PPO
from rollick.settings.resolve import changed, resolve
from rollick.training.episodes import InfoReader
from rollick.training.evaluation import Evaluation, FunctionPolicy, run_episodes

__all__ = ["Run", "evaluate", "export", "load", "resume", "train"]


@pinned_cwd()
def train(
    algo: str | type | None = None,
    env: Any = None,
    *,
    conf_file: PathLike | None = None,
    **settings: Any,
) -> Run:
    """Train in a new run folder.

    `algo` is a built-in algorithm's name, or your own: its class, or `module:Class`. `auto`
    chooses one, and its settings, within `time_budget`.
    `env` is a Gymnasium id, a function that returns an `Env`, an `Env`, a `VectorEnv` or
    Stable-Baselines3's `VecEnv`. With None, the run learns only from `pretrain_buffer`.
    `settings` override those in the YAML file `conf_file`, which override the preset. The file may
    also give `algo` and `env`, or be one of RL Baselines3 Zoo's.
    """
    settings = convert_sb3_envs(settings | {"env": env})
    env = settings.pop("env")
    with awaiting_headline():
        from_file = {} if conf_file is None else read_settings(as_path(conf_file, "conf_file"))
        if is_auto(from_file.get("algo") if algo is None else algo):
            return auto.train(env, from_file, settings)
        with verbosity(settings.get("verbose")):
            resolved, preset, *_ = request(algo, env, conf_file, settings)
        return session.train(resolved, preset=preset)


@pinned_cwd()
def resume(
    path: PathLike,
    n_timesteps: int | None = None,
    *,
    allow_env_calls: Sequence[str] = (),
    **changes: Any,
) -> Run:
    """Continue from a run's last checkpoint, exactly as if it had never stopped.

    `n_timesteps` or `time_budget` is a new total, to which the schedules stretch. Pass again
    whatever was a Python object, such as `env=make_env` or `algo=MyPPO`. `changes` may also set how
    it is evaluated, saved and shown. A run that had no environment goes online with `env=` and
    either total.

    The methods that `call_env` has called are called again if a callback's code names them, or
    if they are among `allow_env_calls`.
    """
    changes = convert_sb3_envs(changes)
    changes |= {} if n_timesteps is None else {"n_timesteps": n_timesteps}
    folder = RunFolder.open(as_path(path, "path"))
    if auto.goes_on_racing(folder, changes):
        calls = {"allow_env_calls": allow_env_calls} if allow_env_calls else {}
        return auto.resume(folder, changes | calls)
    return resume_with_callbacks(folder, changes, [], [*map(str, as_list(allow_env_calls))])


def load(
    path: PathLike,
    which: str | int = "last",
    *,
    device: str = "auto",
    algo: str | type | None = None,
    features_extractor_class: Any = None,
    features_extractor_kwargs: dict[str, Any] | None = None,
) -> Policy:
    """Load a policy from a run folder or a checkpoint file. Nothing that it names is imported.

    `which` is `last`, `best`, `pretrained`, or the step of a numbered checkpoint. If the run had an
    algorithm or an encoder of your own, import its module first or pass its class.
    """
    file = find_checkpoint(path, which)
    (state,) = checkpoint.read(file, "policy")
    settings = loaded_settings(stored_settings(state, file, algo), file)
    # Loading fills any module among the arguments, which another policy may have too.
    given = features_extractor_class, copy.deepcopy(features_extractor_kwargs)
    encoder = zip(ENCODER, given, strict=True)
    changes = {name: value for name, value in encoder if value is not None}
    backend = "torch" if settings.backend == "torch" else "auto"
    settings = changed(settings, {"device": device, "backend": backend, **changes})
    stored.require_saved(settings, ENCODER)
    stored.require_consent(settings, set(ENCODER) - changes.keys())
    with checkpoint.reading(file):
        return Policy.from_state(state, settings)


@pinned_cwd()
def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    deterministic: bool | None = None,
    env_kwargs: dict[str, Any] | None = None,
    env_wrapper: Any = None,
    info_keywords: Sequence[str] | None = None,
    action_mask: bool = False,
) -> Evaluation:
    """Play whole episodes, the k-th from `seed + k`, and report the environment's own rewards.

    `env` is anything that `train` takes; left out, it is the one that the run evaluated on. All but
    a `VectorEnv` get the run's `env_wrapper`, and the run's own also gets its `env_kwargs`. Actions
    are `deterministic` unless that is false or, left out, the task is an Atari game.
    `info_keywords`, whose means become the result's `info`, are the run's if they are left out.
    `action_mask` holds a policy that learned without masks to the legal actions too.

    As a baseline, `policy` may be a function from an observation to an action, as in `collect`.
    """
    episodes, seed = at_least(1, "episodes", episodes), at_least(0, "seed", seed)
    if not isinstance(policy, Policy):
        if not callable(policy) or env is None:
            raise InputError(
                f"policy is {policy!r:.80}; pass what rollick.load returns, or a function and env."
            )
        task = resolve(PPO, "ppo", {"env": None, "env_wrapper": env_wrapper or []})
        with own_globals(seed), ExitStack() as stack:
            recipe = Recipe.of(task, env_kwargs or {})
            envs, act = under_control(stack, policy, env, recipe)
            if action_mask:
                envs.use_masks()
            baseline = FunctionPolicy(act, Preprocessor(envs.observation_layout, 1, None))
            reader = InfoReader([*map(str, as_list(info_keywords))])
            return run_episodes(baseline, envs, episodes, seed, stop_if_stuck=False, info=reader)
    settings = policy.settings
    if info_keywords is not None:
        # The environments here are never compiled, even if the run's were.
        settings = changed(settings, {"info_keywords": info_keywords, "vec_env": "dummy"})
    info = InfoReader(settings.info_keywords)
    env, recipe = policy_task(policy, from_sb3_vec_env(env), env_kwargs, env_wrapper)
    with own_globals(seed), closing(build_envs(env, 1, recipe)) as envs, reporting_divergence():
        policy.fit_to(envs)
        if action_mask:
            envs.use_masks()
        evaluation = run_episodes(
            policy,
            envs,
            episodes,
            seed,
            deterministic=deterministic,
            stop_if_stuck=False,
            info=info,
        )
        warn_of_unused_masks(envs)
    return evaluation


def export(policy: Policy | PathLike, output: PathLike = "policy.onnx") -> dict[str, Any]:
    """Write a file that takes the actions of a deterministic `predict`: `.onnx`, or C99 as `.c`.

    `policy` is what `load` returns, or a run folder or checkpoint to load. The result describes the
    file's `inputs` and `outputs`, and for C also has its `flash_bytes` and `ram_bytes`.
    """
    path = as_path(output, "output")
    return write_policy(policy if isinstance(policy, Policy) else load(policy, device="cpu"), path)
