"""The `pretrain` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rollick.settings.fields import Count, Integer, Positive, Section, choice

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

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return {"strategy": value} if isinstance(value, str) else value

    def imitates(self, step: int) -> bool:
        """Whether the gradient step with this number, from 0, imitates the logged actions."""
        every = self.off_policy_update_freq
        return self.strategy != "normal" and not (every > 0 and (step + 1) % every == 0)
