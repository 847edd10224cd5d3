"""The settings of PPO, A2C, multi-actor A2C and REINFORCE."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from rollick.settings.base import OptimizerName, Settings
from rollick.settings.curiosity import Curiosity
from rollick.settings.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Number,
    Positive,
    Section,
    choice,
    whole_number,
)
from rollick.settings.memory import RolloutMemory
from rollick.settings.schedules import Rate, Scheduled, constant
from rollick.settings.traits import Trait

_MINIBATCHES = frozenset({"n_epochs", "batch_size"})
_WITH_CURIOSITY = {
    "n_steps": 128,
    "n_epochs": 4,
    "learning_rate": "lin_2.5e-4",
    "clip_range": 0.1,
    "ent_coef": 0.001,
    "activation_fn": "relu",
}


class Architecture(Section):
    pi: list[Count] = Field(default_factory=list)
    vf: list[Count] = Field(default_factory=list)

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {"pi": value, "vf": value} if isinstance(value, list | tuple) else value


class PolicyGradientSettings(Settings):
    """The defaults here are the plain policy gradient: one unclipped step on each rollout."""

    default_epsilon = 1e-5
    multi_actor: ClassVar[bool] = False
    """Each action component has an actor network of its own."""
    whole_episodes: ClassVar[bool] = False
    """Only finished episodes are learned from."""

    n_steps: Count = 5
    """Steps that each environment takes between updates."""
    n_epochs: Count = 1
    """Epochs: passes over each rollout."""
    batch_size: Count | None = None
    """Steps in a minibatch. None: the whole rollout."""
    gae: bool = True
    """Generalised advantage estimation. false: plain discounted returns."""
    gae_lambda: Fraction = 1.0
    """GAE's lambda: from 0, one-step TD errors, to 1, Monte Carlo returns."""
    baseline: Annotated[bool, Trait.ARCHITECTURE] = True
    """Learn a critic, and subtract its value from the return."""
    normalize_advantage: bool = False
    """Normalise the advantages in each minibatch, to mean 0 and standard deviation 1."""
    ent_coef: Scheduled = constant(0.0)
    """Weight of the entropy bonus; a schedule."""
    vf_coef: NonNegative = 0.5
    """Weight of the value loss."""
    max_grad_norm: Positive | None = 0.5
    """Gradient clipping: the largest norm. None: no clipping."""
    net_arch: Annotated[Architecture | None, Trait.ARCHITECTURE] = None
    """Hidden layer sizes: a list, or lists under pi and vf. None: [64, 64], or [] after a CNN."""
    memory: RolloutMemory | None = None
    ortho_init: bool = True
    """Orthogonal initialisation of the weights."""
    log_std_init: Annotated[Number, Field(ge=-20, le=20)] = 0.0
    """Starting log standard deviation of continuous actions."""
    squash_output: Annotated[bool, Trait.ARCHITECTURE] = False
    """With gSDE, keep actions within their bounds by tanh, not by clipping."""

    @model_validator(mode="after")
    def _check_squashing(self) -> Self:
        if self.squash_output and not self.use_sde:
            raise ValueError("squash_output is an option of gSDE; set use_sde too, or leave it out")
        return self

    @model_validator(mode="after")
    def _check_critic(self) -> Self:
        if self.critic_only and not self.baseline:
            raise ValueError("critic_only needs a critic; set baseline too, or leave it out")
        return self

    def minibatch_size(self) -> int:
        rollout = self.n_envs * self.n_steps
        return min(self.batch_size or rollout, rollout)

    def chunk_length(self) -> int:
        if self.memory is None:
            return 1
        rollout = None if self.whole_episodes else self.n_steps
        return self.memory.chunk(min(self.batch_size, self.n_steps) if self.batch_size else rollout)

    def rollout_length(self) -> int:
        return super().rollout_length() if self.whole_episodes else self.n_steps

    def steps_between_updates(self) -> int | None:
        return None if self.whole_episodes else self.n_steps


class PPO(PolicyGradientSettings):
    """Schulman et al., arXiv 1707.06347."""

    presets = "ppo.yaml"
    fixed = frozenset({"baseline"})

    n_steps: Count = 2048
    n_epochs: Count = 10
    batch_size: Count | None = 64
    gae_lambda: Fraction = 0.95
    normalize_advantage: bool = True
    clip_range: Rate = constant(0.2)
    """PPO's clipping epsilon: how far the probability ratio may move from 1; a schedule."""
    clip_range_vf: Rate | None = None
    """The clipping range of the value function; a schedule. None or negative: no clipping."""
    target_kl: Positive | None = None
    """End an update early once the approximate KL divergence passes 1.5 times this."""

    @field_validator("clip_range_vf", mode="before")
    @classmethod
    def _negative_is_off(cls, value: Any) -> Any:
        return None if isinstance(value, int | float) and value < 0 else value

    @model_validator(mode="before")
    @classmethod
    def _follow_the_rnd_paper(cls, values: Any) -> Any:
        given = Curiosity.expand(values.get("curiosity")) if isinstance(values, Mapping) else None
        if (
            not isinstance(given, Mapping | Curiosity)
            or choice(dict(given).get("kind", "rnd")) != "rnd"
        ):
            return values
        values = {**_WITH_CURIOSITY, **values}
        with suppress(ValueError):  # The fields themselves say what is wrong with them.
            rollout = whole_number(values["n_steps"]) * whole_number(values.get("n_envs", 1))
            values.setdefault("batch_size", max(1, rollout // 4))
        return values


class A2C(PolicyGradientSettings):
    """The synchronous form of Mnih et al., arXiv 1602.01783."""

    presets = "a2c.yaml"
    fixed = _MINIBATCHES | {"baseline"}

    learning_rate: Rate = constant(7e-4)
    optimizer_class: OptimizerName = "rmsprop"
    log_interval: Integer = 100

    @classmethod
    def translate(cls, layer: Mapping[str, Any]) -> dict[str, Any]:
        result = super().translate(layer)
        if isinstance(result.get("use_rms_prop"), bool):
            result.setdefault(
                "optimizer_class", "rmsprop" if result.pop("use_rms_prop") else "adam"
            )
        if "rms_prop_eps" in result and isinstance(result.get("optimizer_kwargs", {}), Mapping):
            options = result.get("optimizer_kwargs", {})
            result["optimizer_kwargs"] = {"eps": result.pop("rms_prop_eps"), **options}
        return result


class MultiActorA2C(A2C):
    """A2C with an actor for each action component, and one critic that they share."""

    multi_actor = True


class Reinforce(PolicyGradientSettings):
    """Williams, "Simple statistical gradient-following algorithms...", Machine Learning 8, 1992."""

    presets = "reinforce.yaml"
    fixed = _MINIBATCHES | {"gae", "gae_lambda"}
    whole_episodes = True

    n_steps: Count = 1
    """The fewest steps between updates; each environment must also finish an episode."""
    gae: bool = False
    learning_rate: Rate = constant(1e-3)
    normalize_advantage: bool = True
    log_interval: Integer = 10
