"""The config file of ngzhili/Two-Wheel-Robot-DeepRL, as it is written."""

import copy
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from rollick.algorithms import ALGORITHMS
from rollick.envs.tasks.two_wheel.options import Options
from rollick.errors import InputError, suggestion
from rollick.settings.fields import (
    Count,
    Folder,
    Fraction,
    Integer,
    Keywords,
    NonNegative,
    Number,
    Section,
    as_list,
    choice,
)
from rollick.settings.resolve import explain
from rollick.settings.yaml_files import read_file

MODELS = ("DQN", "DQNMA", "SAC", "A2C", "MAA2C", "Reinforce")
_EARLIER_MODELS = {"dqn2": "dqn", "a2c_singleaction": "a2c"}
_SAVED_KEYS = ("mode", "gpu_id", "config_path", "load_model_weights_path")
"""What saving adds to a config. They may stand in any section."""


def _model_name(value: Any) -> str:
    names = [*MODELS, *(name.upper() for name in ALGORITHMS)]
    name = str(value).strip().lower()
    if (name := _EARLIER_MODELS.get(name, name)) not in map(str.lower, names):
        choices = ", ".join({each.lower(): each for each in names}.values())
        raise ValueError(f"{value!r:.40} is not a model.{suggestion(name, names)} Use {choices}")
    return name


_Text = Annotated[str, BeforeValidator(lambda value: value if value is None else str(value))]
_Lower = BeforeValidator(choice)
_Widths = Annotated[list[Count], BeforeValidator(as_list)]
_Decay = Annotated[Literal["linear", "exponential", "stretched"], _Lower]
_RETIRED = object()
_Retired = Annotated[Any, _RETIRED]
"""A key that the original's earlier versions saved, and that its published code never reads."""


class _Part(Section):
    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {} if value is None else value


class _Run(_Part):
    name: Annotated[str, BeforeValidator(lambda value: str(value or "robot"))] = "robot"


class _Model(_Part):
    name: Annotated[str, BeforeValidator(_model_name)] = "dqn"
    learning_rate_actor: Any = None
    learning_rate_critic: Any = None
    batch_size: Count | None = None
    gamma: Fraction | None = None
    hidden_layer_size: _Widths | None = None
    h_units: _Widths | None = None
    """The earlier name of `hidden_layer_size`."""
    weight_decay: Annotated[list[NonNegative], BeforeValidator(as_list)] = Field(default=[])
    dropout_rate: Annotated[list[Fraction], BeforeValidator(as_list)] = Field(default=[])
    tau: Fraction | None = None
    SPIDER_TYPE: _Retired = None


class _EpsilonGreedy(_Part):
    eps_init: Fraction | None = None
    eps_end: Fraction | None = None
    eps_decay: Number | None = None
    epsilon_decay_type: _Decay | None = None
    stretched_A: Fraction | None = None  # noqa: N815
    stretched_B: Fraction | None = None  # noqa: N815
    stretched_C: NonNegative | None = None  # noqa: N815


class Phase(_Part):
    device: _Text = "auto"
    num_workers: Annotated[Integer, Field(ge=0)] = 0
    max_steps_per_episode: Count | None = None


class _Training(Phase):
    num_train_episodes: Count | None = None
    n_step: Annotated[Integer, Field(ge=0), BeforeValidator(lambda value: value or 0)] = 0
    base_results_dir: Folder = "results/train"
    save_model_weights: bool = True
    epsilon_decay_type: _Decay | None = None
    """Its earlier place, before there was an `epsilon_greedy` section."""
    batch: _Retired = None


class _Testing(Phase):
    num_test_episodes: Count = 100
    base_results_dir: Folder = "results/test"
    record_video: bool = False


class _Environment(Options, _Part):
    render_mode: Annotated[Literal["direct", "gui"], _Lower] = "direct"
    video_mode: bool = False
    enable_keyboard: bool = False
    roll_penalty: _Retired = None
    yaw_penalty: _Retired = None
    control_steer_only: _Retired = None
    steering_multiplier: _Retired = None
    velocity_multiplier: _Retired = None
    initial_rear_wheel_target_velocity: _Retired = None


class _Plotting(_Part):
    plot_trajectories_episode_interval: Count = 500
    record_trajectory_time_step_interval: Count = 10


class _Tuning(_Part):
    type: _Text = "model"
    tuning_variable: _Text | None = None
    value_list: Annotated[list[Any], BeforeValidator(as_list)] = Field(default=[])


class Config(Section):
    run: _Run = Field(default_factory=_Run)
    model: _Model = Field(default_factory=_Model)
    epsilon_greedy: _EpsilonGreedy = Field(default_factory=_EpsilonGreedy)
    training: _Training = Field(default_factory=_Training)
    testing: _Testing = Field(default_factory=_Testing)
    environment: _Environment = Field(default_factory=_Environment)
    plotting: _Plotting = Field(default_factory=_Plotting)
    hyperparameter_tuning: _Tuning = Field(default_factory=_Tuning)
    rollick: Keywords = Field(default_factory=dict)
    """Any of Rollick's own settings. They override what the other sections give."""

    mode: Any = None
    gpu_id: Any = None
    config_path: Any = None
    load_model_weights_path: Any = None

    @classmethod
    def read(cls, path: Path) -> "Config":
        return cls.of(read_file(path), path)

    @classmethod
    def of(cls, values: dict[str, Any], source: object) -> "Config":
        values = copy.deepcopy(values)
        for part in [each for each in values.values() if isinstance(each, dict)]:
            values |= {key: part.pop(key) for key in _SAVED_KEYS if key in part}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (f"{source}: {explain(cls, each)}" for each in error.errors())
            raise InputError("\n".join(problems)) from None

    def retired_keys(self) -> list[str]:
        """The dotted names of those that were given."""
        return [
            f"{name}.{key}"
            for name, part in self
            if isinstance(part, _Part)
            for key, field in type(part).model_fields.items()
            if key in part.model_fields_set and _RETIRED in field.metadata
        ]

    def written(self) -> dict[str, Any]:
        """Only the keys that were given, since a missing one leaves the choice to the preset."""
        return self.model_dump(exclude_unset=True)
