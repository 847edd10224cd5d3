"""What a run's logged data decides before its parts are built, and handing that data over."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.algorithms import ALGORITHMS
from rollick.arrays import VECTOR
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.inference.policy import stored_layouts
from rollick.kernels import statistics
from rollick.notices import notify, verbosity, warn
from rollick.offline.datasets import Source
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.settings.base import Settings
from rollick.settings.datasets import Space
from rollick.settings.replay import ReplaySettings
from rollick.settings.resolve import changed
from rollick.training.loop import Loop

Layouts = tuple[ObservationLayout, ActionLayout]

_SMALL_VARIANCE = 100 * statistics.EPSILON
_LEAST_VARIANCE = 1e-15 * statistics.EPSILON
"""A smaller one would round to 0 beside the epsilon."""


class Survey(NamedTuple):
    settings: Settings
    layouts: Layouts | None
    """The policy's, where they are not its environment's."""
    source: Source | None


def survey(settings: Settings, places: dict[str, str] | None = None) -> Survey:
    """For a new run. On another machine, `places` say where the settings' paths really are."""
    here = settings.model_copy(update=places)
    with verbosity(settings.verbose):
        source = source_of(here)
        settings = fitted_to_rewards(settings, source)
        return Survey(settings, _own_layouts(here, source), source)


def source_of(settings: Settings) -> Source | None:
    if settings.pretrain is None or settings.pretrain_buffer is None:
        return None
    return Source(settings.pretrain_buffer, settings.pretrain.columns)


def fitted_to_rewards(settings: Settings, source: Source | None) -> Settings:
    """A run remembers that its data had no rewards, since it resumes without that data."""
    if source is None or (options := settings.pretrain) is None or source.has_rewards:
        return settings
    needs = {
        f"strategy {options.strategy}": options.strategy != "bc",
        "off_policy_update_freq": options.off_policy_update_freq > 0,
    }
    for name in filter(needs.get, needs):
        cloning = "" if "bc" in settings.strategies else ", with another algorithm such as iql"
        source.require_rewards(
            f" Pretraining with {name} learns values from rewards. Without them, it can only clone "
            f"the actions: pretrain.strategy bc{cloning}."
        )
    if options.fqe_steps:
        notify("The dataset has no rewards, so there is no fitted Q evaluation.")
    columns = dict(options.columns) | {"rewards": False}
    return changed(settings, {"pretrain": {"fqe_steps": 0, "columns": columns}})


def warn_of_zero_rewards(settings: Settings) -> None:
    is_online = settings.n_timesteps and isinstance(settings, ReplaySettings)
    if is_online and settings.pretrain and settings.pretrain.columns.rewards is False:
        warn(
            "the dataset had no rewards, so online the critics learn that its steps earn 0. To "
            "leave them out, start a new run from this one's checkpoints/pretrained.safetensors, "
            "as trained_agent (-i)."
        )


def add_data(loop: Loop, source: Source) -> None:
    """Read it for the loop's policy, and give it to the pretraining."""
    assert loop.pretraining is not None
    settings, preprocessor, envs = loop.settings, loop.policy.preprocessor, loop.collector.envs
    task = None if settings.env is None else envs.name
    data = source.read(preprocessor.layout, loop.policy.action_layout, envs.step_limit, task)
    data = loop.pretraining.add_dataset(data, loop.collector.reward_scaler)
    if settings.env is not None or settings.trained_agent is not None:
        return
    if settings.normalize.norm_obs:
        _standardize_exactly(preprocessor, data)
    if loop.collector.reward_scaler is not None:
        _scale_tiny_rewards(loop.collector.reward_scaler, data, settings.gamma)


def _standardize_exactly(preprocessor: Preprocessor, data: Dataset) -> None:
    """The running statistics suit numbers near 1, and a plant's units may be pascals or farads.

    Their prior swamps a small variance about a large mean, and their epsilon any tiny one.
    """
    moments, vectors = preprocessor.state()["moments"].copy(), data.observations[VECTOR]
    for place, column in enumerate(vectors.T):
        mean, variance = column.mean(dtype=np.float64), column.var(dtype=np.float64)
        if column.min() == column.max():
            # The networks have never seen it move, so a later change must not look enormous.
            variance = max(mean**2, 1)
        moments[statistics.MEAN, place] = mean
        moments[statistics.VARIANCE, place] = max(variance, _LEAST_VARIANCE) - statistics.EPSILON
        if variance < _SMALL_VARIANCE:
            # Each step online would bring back some of the epsilon, so these stay as they are.
            moments[statistics.COUNT, place] = np.inf
    preprocessor.load_state(preprocessor.state() | {"moments": moments})


def _scale_tiny_rewards(scaler: RewardScaler, data: Dataset, gamma: float) -> None:
    """The same prior and epsilon would leave them far below a new critic's noise."""
    exact = RewardScaler(1, gamma, np.inf)
    (moments := exact.state()["moments"]).fill(0)
    exact.observe(data.rewards, data.starts())
    if 0 < (variance := moments[statistics.VARIANCE, 0]) < _SMALL_VARIANCE:
        moments[statistics.VARIANCE] = max(variance, _LEAST_VARIANCE) - statistics.EPSILON
        moments[statistics.COUNT] = np.inf
        scaler.load_state(scaler.state() | {"moments": moments})


def _own_layouts(settings: Settings, source: Source | None) -> Layouts | None:
    if settings.env is not None and not settings.has_own_spaces:
        return None
    if settings.trained_agent is not None:
        (policy,) = checkpoint.read(file := find_checkpoint(settings.trained_agent), "policy")
        with checkpoint.reading(file):
            return stored_layouts(policy)

    def can_act_in(space: spaces.Space[Any]) -> bool:
        layout = ActionLayout(space)
        return not ALGORITHMS[settings.algo].agent_class(layout).Actor.unsupported_reason(layout)

    if source is None:
        raise InputError(
            "action_space describes a dataset, and there is none. Name one with -b, or "
            "pretrain_buffer= in Python."
        )
    given = settings.observation_space or Space(), settings.action_space or Space()
    observations, actions = source.spaces(*given, can_act_in)
    notify("The observation space is %s, and the action space %s.", observations, actions)
    layout = ActionLayout(actions)
    return ObservationLayout(observations, layout.choices * settings.action_mask), layout
