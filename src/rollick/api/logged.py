"""What a run's logged data decides before its parts are built, and handing that data over."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.algorithms import ALGORITHMS
from rollick.arrays import VECTOR
from rollick.data.dataset import Dataset
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.inference.policy import stored_layouts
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


class DataPlan(NamedTuple):
    settings: Settings
    layouts: Layouts | None
    """The policy's, where they are not its environment's."""
    source: Source | None


def inspect_data(settings: Settings, places: dict[str, str] | None = None) -> DataPlan:
    """For a new run. On another machine, `places` say where the settings' paths really are."""
    here = settings.model_copy(update=places)
    with verbosity(settings.verbose):
        source = source_of(here)
        settings = fitted_to_rewards(settings, source)
        return DataPlan(settings, _own_layouts(here, source), source)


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
        _widen_constants(preprocessor, data)


def _widen_constants(preprocessor: Preprocessor, data: Dataset) -> None:
    """The networks have never seen such a column move, so a later change must not look enormous."""
    _, means, variances = moments = preprocessor.state()["moments"].copy()
    is_constant = np.ptp(data.observations[VECTOR], axis=0) == 0
    variances[is_constant] = np.maximum(means[is_constant] ** 2, 1)
    preprocessor.load_state({"moments": moments})


def _own_layouts(settings: Settings, source: Source | None) -> Layouts | None:
    if settings.env is not None and not settings.has_own_spaces:
        return None
    if settings.trained_agent is not None:
        (policy,) = checkpoint.read(file := find_checkpoint(settings.trained_agent), "policy")
        with checkpoint.reading(file):
            return stored_layouts(policy)

    def can_act_in(space: spaces.Space[Any]) -> bool:
        return not ALGORITHMS[settings.algo].unsupported_reason(ActionLayout(space))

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
