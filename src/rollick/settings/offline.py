"""The replay learners that are made for logged data: IQL and TD3+BC."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator, model_validator

from rollick.settings.base import Normalize
from rollick.settings.fields import NonNegative, Number, Positive
from rollick.settings.replay import SDE_SETTINGS, TD3, ActorCriticSettings, Architecture, NoiseName
from rollick.settings.schedules import Rate, constant
from rollick.settings.traits import Trait


class OfflineSettings(ActorCriticSettings):
    presets: ClassVar[str | None] = None
    strategies: ClassVar[tuple[str, ...]] = ("normal", "bc")
    fixed = SDE_SETTINGS

    learning_rate: Rate = constant(3e-4)
    net_arch: Annotated[Architecture | None, Trait.ARCHITECTURE] = Architecture(
        pi=[256, 256], qf=[256, 256]
    )
    """Hidden layer sizes: a list, or lists under pi and qf."""
    normalize: Normalize = Normalize(norm_reward=False)

    @model_validator(mode="before")
    @classmethod
    def _stay_offline(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and values.get("pretrain_buffer") is not None:
            return {"n_timesteps": 0, **values}
        return values

    @field_validator("normalize", mode="before")
    @classmethod
    def _keep_raw_rewards(cls, value: Any) -> Any:
        return {"norm_reward": False, **value} if isinstance(value, Mapping) else value

    @classmethod
    def _pretraining_defaults(cls, values: Mapping[str, Any], given: Any) -> dict[str, Any]:
        own = {"n_steps": 3000, "batch_size": values.get("batch_size", 256), "data_share": 0.5}
        return super()._pretraining_defaults(values, given) | own | {"critic_warmup": 0}


class IQL(OfflineSettings):
    """Kostrikov et al., arXiv 2110.06169."""

    expectile: Annotated[Number, Field(gt=0, lt=1)] | None = None
    """IQL's tau: V(s) learns this expectile of Q(s, a) over the logged actions. 0.5 is the mean,
    and near 1 the maximum. None: 0.7, or 0.9 for actions with a discrete part."""
    beta: NonNegative = 3.0
    """An action is imitated with the weight exp(beta advantage). 0 is behaviour cloning."""
    max_weight: Positive = 100.0
    """The limit of that weight."""
    normalize_advantage: bool = True
    """Divide advantages by their mean size, so that beta suits rewards of any scale."""


class TD3BC(OfflineSettings, TD3):
    """Fujimoto and Gu, arXiv 2106.06860."""

    noise_type: NoiseName = "normal"
    alpha: NonNegative = 2.5
    """The actor's loss is (pi(s) - a)^2 - alpha Q / mean(abs(Q)). Lower is nearer to cloning."""
