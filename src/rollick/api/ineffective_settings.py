"""Notices about settings that do less than they seem to, on this task or beside the others."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rollick.arrays import VECTOR
from rollick.envs.building import SITES
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import Leaf, ObservationLayout
from rollick.inference.policy import Policy
from rollick.notices import notify
from rollick.settings.base import Settings
from rollick.settings.curiosity import Curiosity
from rollick.settings.offline import OfflineSettings
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.replay import DQN
from rollick.settings.traits import Trait

_SHORTEST_SIDE = 8
"""A smaller Box with two axes is more likely a table than a picture."""


def notify_ineffective_settings(policy: Policy) -> None:
    settings, layout = policy.settings, policy.preprocessor.layout
    for notice in (
        *_encoder_notices(settings, layout),
        *_head_notices(policy),
        *_other_notices(settings, layout),
        *_action_notices(settings, policy.action_layout),
        *_pretraining_notices(settings),
    ):
        notify("%s", notice)


def _head_notices(policy: Policy) -> Iterator[str]:
    settings, network = policy.settings, policy.actor.network
    if (
        isinstance(settings, DQN)
        and settings.layer_norm
        and not any(x.norms for x in network.heads)
    ):
        yield "layer_norm has no effect: it is for net_arch's hidden layers, and there are none."


def _encoder_notices(settings: Settings, layout: ObservationLayout) -> Iterator[str]:
    if settings.frame_padding != "first" and settings.frame_stack == 1:
        yield "frame_padding has no effect without a frame_stack."
    if not (settings.normalize_images or layout.image_shapes):
        yield "normalize_images has no effect: only uint8 images are divided by 255."
    if settings.center_filters and (settings.features_extractor_class or not layout.image_shapes):
        yield "center_filters has no effect: it is for the standard CNN, on uint8 images."
    if settings.features_extractor_class is not None:
        if settings.grid_cnn:
            yield "grid_cnn has no effect on what your own encoder reads."
        return
    for leaf in (leaf for leaf in layout.leaves if settings.grid_cnn and leaf.is_grid):
        if len(leaf.shape) == 3 and len(set(leaf.cells)) > 1:
            yield f"The {leaf.name} is read as {leaf.cells[0]} by {leaf.cells[1]} cells."
    for leaf in () if settings.grid_cnn else filter(_looks_like_a_picture, layout.leaves):
        remedy = "Set grid_cnn" if leaf.is_grid else "Give it three axes and set grid_cnn"
        yield (
            f"The {leaf.name}, {leaf.space.dtype} {list(leaf.shape)}, is flattened, with no CNN. "
            f"{remedy}, or give an encoder of your own as features_extractor_class."
        )
    options, has_cnn = settings.cnn_options(), layout.image_shapes or settings.grid_cnn
    if (options.features_dim or options.cnn_output_dim) and not has_cnn:
        yield "features_extractor_kwargs has no effect: there is no image, and so no CNN."
    if options.normalized_image and not settings.grid_cnn:
        yield "normalized_image has no effect. For a CNN on images of floats, set grid_cnn."


def _looks_like_a_picture(leaf: Leaf) -> bool:
    if leaf.key != VECTOR or not isinstance(leaf.space, spaces.Box):
        return False
    return len(leaf.shape) > 2 or (len(leaf.shape) == 2 and min(leaf.shape) >= _SHORTEST_SIDE)


def _action_notices(settings: Settings, actions: ActionLayout) -> Iterator[str]:
    if settings.rescale_actions and actions.is_discrete:
        yield "rescale_actions has no effect: the actions are discrete."
    elif settings.rescale_actions and not actions.is_bounded.all():
        yield "rescale_actions has no effect on the action's components that lack a bound."


def _pretraining_notices(settings: Settings) -> Iterator[str]:
    if (options := settings.pretrain) is None:
        if isinstance(settings, OfflineSettings) and not settings.trained_agent:
            yield f"{settings.algo} has no logged data (-b), so it imitates its own steps."
    elif settings.n_timesteps:
        if options.data_share == 1:
            yield "pretrain.data_share is 1, so nothing is learned from the steps online."
        if options.critic_warmup >= settings.n_timesteps:
            yield (
                f"the actor stays as it is for pretrain.critic_warmup = {options.critic_warmup:,} "
                "steps, which is the whole run."
            )
    elif options.n_iterations and not settings.learning_rate.is_constant:
        yield "learning_rate's schedule is for the steps online. Pretraining has its first value."


def _other_notices(settings: Settings, layout: ObservationLayout) -> Iterator[str]:
    if not settings.use_sde:
        for name in settings.names_with(Trait.NEEDS_SDE):
            if getattr(settings, name) != type(settings).model_fields[name].default:
                yield f"{name} has no effect without use_sde."
    has_workers = settings.vec_env in SITES
    if isinstance(settings.n_workers, int) and not has_workers:
        yield "n_workers has no effect: it is for vec_env subproc and ray."
    elif isinstance(settings.n_workers, int) and settings.n_workers > settings.n_envs:
        yield "n_workers is above n_envs, so there is one worker for each environment."
    if settings.worker_timeout and not has_workers:
        yield "worker_timeout has no effect: it is for vec_env subproc and ray."
    has_floats = any(np.dtype(leaf.space.dtype).kind == "f" for leaf in layout.leaves)
    if not has_floats and (settings.curiosity or Curiosity()).cell_size != Curiosity().cell_size:
        yield "curiosity's cell_size has no effect: the observation has no floats."
    keys = settings.normalize.norm_obs_keys or ()
    if keys and not settings.normalize.norm_obs:
        yield "norm_obs_keys has no effect without norm_obs."
    for leaf in layout.leaves:
        if leaf.key != VECTOR and leaf.path and leaf.path[0] in keys:
            yield f"norm_obs_keys has no effect on {leaf.name}: images are never standardised."
    if isinstance(settings, PolicyGradientSettings) and settings.net_arch:
        for name in sorted({"pi", "vf"} - settings.net_arch.model_fields_set):
            yield f"net_arch has no {name}, so that network has no hidden layers."
