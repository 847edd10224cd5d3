"""The `pretrain` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollick.settings.datasets import Columns
from rollick.settings.fields import Count, Fraction, Integer, Number, Positive, Section, choice

STRATEGIES = ("exp", "binary", "bc", "normal")


class Pretrain(Section):
    n_iterations: Annotated[Integer, Field(ge=0)] = 10
    n_steps: Count = 1000
    batch_size: Count = 512
    strategy: Annotated[Literal["exp", "binary", "bc", "normal"], BeforeValidator(choice)] = "exp"
    n_action_samples: Annotated[Count, Field(le=1000)] = 1
    reduce: Annotated[Literal["mean", "max"], BeforeValidator(choice)] = "mean"
    exp_temperature: Positive = 1.0
    off_policy_update_freq: Integer = -1
    n_eval_episodes: Annotated[Integer, Field(ge=0)] = 5
    deterministic: bool = True
    add_to_buffer: bool = False
    data_share: Fraction = 0.0
    """The fraction of each online minibatch drawn from the data, which then has its own buffer."""
    critic_warmup: Annotated[Integer, Field(ge=0)] = 0
    """Online steps for which the actor is frozen, while the critics learn on its states."""
    holdout: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    """The share of the episodes that is not learned from, but measures errors after each round."""
    fqe_steps: Annotated[Integer, Field(ge=0)] = 0
    """Gradient steps of fitted Q evaluation, after the last round."""
    columns: Columns = Field(default_factory=Columns)

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return {"strategy": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keep_the_data_pure(self) -> Self:
        if self.fqe_steps and self.add_to_buffer and not self.data_share:
            raise ValueError(
                "fqe_steps would take the episodes of add_to_buffer for logged data; set "
                "data_share to keep them apart"
            )
        if self.critic_warmup and not self.data_share:
            raise ValueError(
                "critic_warmup needs data_share: in one replay, the first steps online are too few "
                "for the critics to learn"
            )
        return self

    @property
    def measures(self) -> bool:
        """Whether the policy is judged from the data."""
        return bool(self.holdout or self.fqe_steps)

    def keys_for_replay(self) -> list[str]:
        """Those in use that only a replay learner has."""
        keys = "off_policy_update_freq", "add_to_buffer", "data_share", "holdout", "fqe_steps"
        return [key for key in keys if getattr(self, key) > 0]

    def imitates(self, step: int) -> bool:
        """Whether the gradient step with this number, from 0, imitates the logged actions."""
        every = self.off_policy_update_freq
        return self.strategy != "normal" and not (every > 0 and (step + 1) % every == 0)
