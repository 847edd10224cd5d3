"""Building a run's parts from its settings, and refusing those that do not fit together."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rollick import clock
from rollick.agents.base import AgentContext
from rollick.algorithms import ALGORITHMS
from rollick.api.ineffective_settings import notify_ineffective_settings
from rollick.api.logged import Layouts, inspect_data, warn_of_zero_rewards
from rollick.api.video import VideoCallback
from rollick.arrays import MASK
from rollick.curiosity import build_rewards
from rollick.data.normalizers import RewardScaler
from rollick.data.rewards import Rewards
from rollick.envs.building import SITES, Recipe, build_envs, ready_made_size
from rollick.envs.compiled.group import CompiledEnvs
from rollick.envs.goals import Goals
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.vector.absent import AbsentEnvs
from rollick.envs.vector.envpool import PoolEnvs
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError, TrainingError
from rollick.extras import import_extra
from rollick.inference import runtime, sizes
from rollick.inference.policy import Policy, building_networks, require_matching_spaces
from rollick.notices import notify, verbosity, warn
from rollick.randomness import derive_seed, own_globals, seed_globals
from rollick.runs.paths import pinned_cwd
from rollick.settings.base import Settings
from rollick.training.callbacks import build_callback
from rollick.training.collector import Collector
from rollick.training.diagnostics import diagnostic_callbacks
from rollick.training.loop import Loop
from rollick.training.signals import Signals


@contextmanager
def assemble(
    settings: Settings, saved: Layouts | None = None, began_at: float | None = None
) -> Iterator[Loop]:
    """Build a run's parts. Nothing is written, so bad input leaves nothing behind.

    A resumed run's environments must fit the layouts that it `saved`, and those of a run whose
    spaces come from data those that `inspect_data` found. A time budget counts from `began_at`.
    """
    began_at = clock.now() if began_at is None else began_at
    if saved is None and (settings.env is None or settings.has_own_spaces):
        settings, saved, _ = inspect_data(settings)
    signals = Signals()
    with pinned_cwd(), signals.watching(), ExitStack() as stack:
        stack.enter_context(verbosity(settings.verbose))
        stack.enter_context(own_globals(settings.seed))
        envs = stack.enter_context(closing(_training_envs(settings, saved)))
        actions = _policys_actions(settings, envs, saved)
        _require_suitable(settings, envs, actions)
        warn_of_zero_rewards(settings)
        if settings.action_mask:
            envs.use_masks()
        _warn_of_statistics(envs)
        policy = Policy(settings, envs.observation_layout, actions)
        notify_ineffective_settings(policy)
        policy.random = np.random.default_rng(derive_seed(settings.seed, "predict"))
        network, device = policy.actor.network, policy.backend.device
        sizes.require_updates_fit(settings, policy.preprocessor, network, device)
        scaler = None
        if (options := settings.normalize).norm_reward:
            scaler = RewardScaler(envs.size, settings.gamma, options.clip_reward, options.epsilon)
        count = runtime.choose_threads(settings, network, policy.backend)
        if goals := _goals(settings, envs):
            policy.preprocessor.pool(goals.achieved, goals.desired)
        rewards, layouts = Rewards(), (envs.observation_layout, actions)
        if settings.curiosity is not None:
            with building_networks(settings, policy.backend, "curiosity"):
                rewards = build_rewards(settings, *layouts, policy.backend)
        context = AgentContext(scaler, goals, rewards)
        random = np.random.default_rng(derive_seed(settings.seed, "agent"))
        kind = ALGORITHMS[settings.algo].agent_class(actions)
        with building_networks(settings, policy.backend, "critics"):
            agent = kind(settings, policy.actor, context, random)
        if settings.compile and policy.backend.name == "torch":
            clock.follow_torch_compile()
        deterministic = settings.torch_deterministic
        stack.enter_context(runtime.threads(policy.backend, count, deterministic=deterministic))
        if isinstance(envs, CompiledEnvs):
            envs.use_threads(policy.backend.workspace.team)

        with _making_copies_for_evaluation():
            eval_envs = _evaluation_envs(settings, envs)
        if eval_envs is not None and eval_envs is not envs:
            stack.enter_context(closing(eval_envs))
            # Episodes that are learned from need the critic's keys too.
            is_learned = settings.pretrain and settings.pretrain.add_to_buffer
            may_lack = () if is_learned else settings.critic_only
            require_matching_spaces(
                *layouts, eval_envs, may_lack, from_data=settings.has_own_spaces
            )
            require_reset(
                Collector(eval_envs, policy.preprocessor, settings.seed, role="evaluation env")
            )
        collector = Collector(
            envs,
            policy.preprocessor,
            settings.seed,
            learns=True,
            reward_scaler=scaler,
            atari=settings.atari,
        )
        callbacks = [build_callback(reference) for reference in settings.callback]
        callbacks += diagnostic_callbacks(agent, collector)
        if settings.capture_video:
            callbacks.append(stack.enter_context(closing(VideoCallback(settings))))
        if settings.track:
            import_extra("wandb", "wandb")
        # From here on the run must not depend on how many evaluation environments were made.
        seed_globals(derive_seed(settings.seed, "process"))
        yield Loop(policy, agent, collector, eval_envs, callbacks, count, signals, began_at)


def _training_envs(settings: Settings, saved: Layouts | None) -> EnvGroup:
    if settings.env is not None:
        size, keywords = settings.n_envs, settings.env_kwargs
        return _build(settings, settings.env, size, keywords, settings.vec_env)
    assert saved is not None
    source = settings.pretrain_buffer
    name = Path(source).stem if isinstance(source, str) else ""
    return AbsentEnvs(name or "data", settings.n_envs, *saved)


def _policys_actions(settings: Settings, envs: EnvGroup, saved: Layouts | None) -> ActionLayout:
    """The weights give actions as shares of their own bounds, which so can never be widened."""
    theirs = envs.action_layout
    if saved is None:
        return theirs
    require_matching_spaces(*saved, envs, from_data=settings.has_own_spaces)
    if not settings.has_own_spaces:
        return theirs
    if not theirs.lies_within(saved[1]):
        notify(
            "The policy keeps its action space, %s, within that of %s, %s. For all of that, train "
            "with it as action_space.",
            *(saved[1].space, envs.name, theirs.space),
        )
    return saved[1]


def require_reset(collector: Collector) -> None:
    """An environment that cannot even start is bad input, not a failure of the run."""
    try:
        collector.prepare()
    except TrainingError as error:
        raise InputError(f"{error} Mend the environment's reset.") from error


@contextmanager
def _making_copies_for_evaluation() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"{error} That copy was for evaluation. If only one can run at a time, set "
            "eval_env=train to share it, or eval_freq=-1."
        ) from error


def _warn_of_statistics(envs: EnvGroup) -> None:
    """Gymnasium's normalising wrappers, and the many copies of them, have these attributes."""
    for attribute, wrapper, outcome in (
        ("obs_rms", "NormalizeObservation", "evaluations and a loaded policy see other inputs"),
        ("return_rms", "NormalizeReward", "logs show its scaled rewards, and resuming is inexact"),
    ):
        if envs.has_attr(attribute):
            warn(
                f"{envs.name} is wrapped in {wrapper} or the like, whose statistics no checkpoint "
                f"can hold, so {outcome}. Use normalize=True in its place."
            )


def _suitable_algorithms(settings: Settings, actions: ActionLayout) -> str:
    names = [
        name
        for name, each in ALGORITHMS.items()
        if not each.unsupported_reason(actions)
        and (not settings.has_own_spaces or "normal" in each.settings_class().strategies)
    ]
    return ", ".join(names) or "none"


def _require_suitable(settings: Settings, envs: EnvGroup, actions: ActionLayout) -> None:
    kind = ALGORITHMS[settings.algo].agent_class(actions)
    if reason := kind.Actor.unsupported_reason(actions):
        raise InputError(
            f"{settings.algo} cannot act in the action space of {envs.name}, {actions.space}: "
            f"{reason}. These algorithms work with it as it is: "
            f"{_suitable_algorithms(settings, actions)}."
        )
    if settings.use_sde and not actions.is_continuous:
        raise InputError(
            f"use_sde is for continuous actions, and {envs.name} has discrete ones. Leave it out."
        )
    if settings.action_mask and not actions.is_continuous and not kind.uses_action_masks:
        raise InputError(
            f"action_mask: {settings.algo} does not say that its targets leave out illegal "
            "actions. Use batch.next_action_masks in them, and set uses_action_masks = True."
        )
    if settings.action_mask and MASK in settings.critic_only:
        raise InputError(f"critic_only: the actor needs {MASK} to act. Leave that key out.")
    if getattr(settings, "her", None) and getattr(settings.previous_action, "reward", False):
        raise InputError(
            "previous_action: her gives a step other goals, which its stored reward would not fit. "
            "Set previous_action.reward to false."
        )
    if isinstance(envs, PoolEnvs):
        envs.require_info(settings.info_keywords)
    leaves = envs.observation_layout.leaves
    if settings.grid_cnn and not any(leaf.is_grid for leaf in leaves):
        raise InputError(
            f"grid_cnn: the observation of {envs.name} has no grid: a part with two or three axes, "
            "at least 3 by 3, that is not a uint8 image. Leave it out."
        )


def _goals(settings: Settings, envs: EnvGroup) -> Goals | None:
    try:
        her = getattr(settings, "her", None)
        return Goals(envs, reads_infos=her.copy_info_dict) if her else None
    except InputError as error:
        raise InputError(
            f"her needs a goal environment, and {envs.name} is not one: {error}. Without her, "
            f"these algorithms work with it: {_suitable_algorithms(settings, envs.action_layout)}."
        ) from error


def _build(
    settings: Settings, env: Any, size: int, keywords: dict[str, Any], kind: str
) -> EnvGroup:
    return build_envs(
        env,
        size,
        Recipe.of(settings, keywords),
        kind=kind,
        seed=settings.seed,
        threads=settings.num_threads,
        workers=settings.n_workers,
        timeout=settings.worker_timeout,
    )


def plain_copies(settings: Settings, env: Any, size: int, keywords: dict[str, Any]) -> EnvGroup:
    """Gymnasium's own environment, never its compiled counterpart, in workers if the run's are."""
    kind = settings.vec_env if settings.vec_env in SITES and not ready_made_size(env) else "dummy"
    return _build(settings, env, size, keywords, kind)


def _evaluation_envs(settings: Settings, envs: EnvGroup) -> EnvGroup | None:
    env = settings.eval_env
    if settings.eval_freq < 1 and not (settings.pretrain and settings.pretrain.n_eval_episodes):
        return None
    if env is None and settings.env is None:
        return None
    if env == "train" or (env is settings.env and ready_made_size(env)):
        return envs
    if env is None and ready_made_size(settings.env):
        notify(
            "Evaluation is skipped: this environment cannot be copied. Pass eval_env to turn it on."
        )
        return None
    env = settings.env if env is None else env
    copies = plain_copies(settings, env, settings.n_eval_envs, settings.evaluation_keywords(env))
    if copies.identities & envs.identities:
        notify("There is only one copy of the environment, so it serves for evaluation too.")
        return envs
    return copies
