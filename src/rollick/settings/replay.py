"""The learners that train on a replay: DQN, SAC, TD3 and those derived from them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from rollick.settings.base import ActivationName, OptimizerOptions, Settings
from rollick.settings.curiosity import ReplayCuriosity
from rollick.settings.fields import (
    Count,
    Folder,
    Fraction,
    Integer,
    NonNegative,
    Number,
    Positive,
    PositiveFraction,
    Section,
    choice,
    number,
    whole_number,
)
from rollick.settings.memory import ReplayMemory
from rollick.settings.pretrain import STRATEGIES
from rollick.settings.schedules import Rate, Schedule, constant
from rollick.settings.traits import Trait

SDE_SETTINGS = frozenset({"use_sde", "sde_sample_freq", "full_std", "use_expln"})


class Hindsight(Section):
    n_sampled_goal: Count = 4
    goal_selection_strategy: Annotated[
        Literal["future", "final", "episode"], BeforeValidator(choice)
    ] = "future"
    copy_info_dict: bool = False
    """Keep each step's info in the replay, for compute_reward and compute_terminated."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, int) and value in (0, 1):
            return {} if value else None
        return {"goal_selection_strategy": value} if isinstance(value, str) else value


class Architecture(Section):
    pi: list[Count]
    qf: list[Count]

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {"pi": value, "qf": value} if isinstance(value, list | tuple) else value


def _frequency(value: Any) -> list[Any]:
    count, unit = value if isinstance(value, list | tuple) and len(value) == 2 else (value, "step")
    if unit not in ("step", "episode") or whole_number(count) < 1:
        raise ValueError(f"{value!r:.60} is not a count from 1, such as 4 or [1, episode]")
    return [whole_number(count), unit]


def _temperature(value: Any) -> float | str:
    if value == "auto":
        return value
    is_learned = isinstance(value, str) and value.startswith("auto_")
    try:
        start = number(value.removeprefix("auto_") if is_learned else value)
    except ValueError:
        start = -1
    if start < 0 or (is_learned and not start):
        raise ValueError(f"{value!r:.60} is not auto, auto_X (learned from X) or a number from 0")
    return value if is_learned else start


def _noise_name(value: Any) -> Any:
    """RL Zoo takes any name with `lin` and `normal` in it for decaying noise."""
    if not isinstance(value, str):
        return value
    name = value.lower().replace("_", "-")
    if name == "none":
        return None
    return "linear-normal" if "lin" in name and "normal" in name else name


NoiseName = Annotated[
    Literal["normal", "linear-normal", "ornstein-uhlenbeck"] | None, BeforeValidator(_noise_name)
]


class ReplaySettings(Settings):
    logs_by_episode = True
    strategies: ClassVar[tuple[str, ...]] = ("normal",)

    activation_fn: ActivationName = "relu"
    log_interval: Integer = 4
    """Episodes between rows of metrics. Below 1: no rows."""

    buffer_size: Count = 1_000_000
    """Observations in the replay buffer: one for each step, and one more for each episode."""
    learning_starts: Annotated[Integer, Field(ge=0)] = 100
    """Steps before the first update: of random actions or, after a trained_agent without its
    replay, of that policy. After pretraining there are none, except with data_share."""
    batch_size: Count = 256
    """Transitions in a minibatch. For DQN with memory: 128."""
    train_freq: Annotated[list[Any], PlainValidator(_frequency)] = Field(default=[1, "step"])
    """Steps of the environments between updates, or [N, episode]."""
    gradient_steps: Annotated[Integer, Field(ge=-1)] = 1
    """Gradient steps in an update. -1: one for each step collected."""
    n_steps: Annotated[Count, Field(le=1000)] = 1
    """Rewards summed before bootstrapping: the n of n-step returns."""
    tau: PositiveFraction = 0.005
    """The Polyak coefficient of the target network's soft update; 1 is a hard update."""
    max_grad_norm: Positive | None = None
    """Gradient clipping: the largest norm. None: no clipping."""
    save_replay_buffer: Annotated[bool | Folder, Trait.CHANGEABLE] = False
    """At the end, write the replay buffer as a dataset: true for replay_buffer.safetensors in the
    run folder, or a file or Minari id."""
    memory: ReplayMemory | None = None
    curiosity: ReplayCuriosity | None = None
    her: Hindsight | None = None
    """Hindsight experience replay (HER): true, future, final, episode, or a mapping with
    goal_selection_strategy, n_sampled_goal and copy_info_dict (compute_reward reads info)."""
    prioritized_replay: bool = False
    """Prioritised experience replay: sample transitions by their latest TD error."""
    prioritized_replay_alpha: Fraction = 0.6
    """The exponent that turns TD errors into priorities."""
    prioritized_replay_beta: Rate = Schedule(0.4, 1.0)
    """The exponent of the importance-sampling weights; a schedule."""

    @model_validator(mode="after")
    def _check_buffer(self) -> Self:
        if self.buffer_size < (least := self.n_envs * (self.frame_stack + 2)):
            raise ValueError(
                f"buffer_size is too small to hold a step of each env; use {least} or more"
            )
        return self

    def minibatch_size(self) -> int:
        return self.batch_size

    def chunk_length(self) -> int:
        return self.memory.chunk(min(self.batch_sizes())) if self.memory else 1

    def batch_sizes(self) -> list[int]:
        return [self.batch_size, *([self.pretrain.batch_size] if self.pretrain else [])]

    def steps_between_updates(self) -> int | None:
        count, unit = self.train_freq
        return count if unit == "step" else None


class DQN(ReplaySettings):
    """Mnih et al., "Human-level control through deep reinforcement learning", Nature 518, 2015."""

    presets = "dqn.yaml"
    fixed = SDE_SETTINGS | {"critic_learning_rate", "critic_only", "rescale_actions"}

    learning_rate: Rate = constant(1e-4)
    batch_size: Count = 32
    train_freq: Annotated[list[Any], PlainValidator(_frequency)] = Field(default=[4, "step"])
    tau: PositiveFraction = 1.0
    max_grad_norm: Positive | None = 10.0
    target_update_interval: Count = 10_000
    """Environment steps between updates of the target network."""
    net_arch: Annotated[list[Count] | None, Trait.ARCHITECTURE] = None
    """Hidden layer sizes. None: [64, 64], or [] after a CNN."""
    double_q: bool = False
    """Double DQN: the online network chooses the next action, and the target network values it."""
    dueling: Annotated[bool, Trait.ARCHITECTURE] = False
    """Dueling DQN: separate networks for the state's value and the actions' advantages."""
    exploration_initial_eps: Fraction = 1.0
    """Epsilon, the probability of a random action, at the start. After pretraining: 0.1."""
    exploration_final_eps: Fraction = 0.05
    """Epsilon at the end of its decay."""
    exploration_fraction: Fraction = 0.1
    """The fraction of the run over which epsilon decays."""
    exploration_schedule: Literal["linear", "exponential", "stretched"] = "linear"
    """How epsilon decays: linear, exponential or stretched."""
    stretched_a: Fraction = 0.5
    """Where the stretched schedule drops."""
    stretched_b: PositiveFraction = 0.1
    """How gently it drops."""
    stretched_c: NonNegative = 0.1
    """Its slope before and after the drop."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_options(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and values.get("memory"):
            values = {"batch_size": 128, **values}
        if isinstance(values, Mapping) and values.get("pretrain_buffer"):
            values = {"exploration_initial_eps": 0.1, **values}
        return values

    @field_validator("layer_norm")
    @classmethod
    def _its_network_is_a_critic(cls, value: bool | str) -> bool:
        return bool(value)


class QRDQN(DQN):
    """Dabney et al., arXiv 1710.10044, with sb3-contrib's defaults."""

    presets = "qrdqn.yaml"

    learning_rate: Rate = constant(5e-5)
    max_grad_norm: Positive | None = None
    exploration_final_eps: Fraction = 0.01
    exploration_fraction: Fraction = 0.005
    n_quantiles: Annotated[Count, Field(le=1000), Trait.ARCHITECTURE] = 200
    """Quantiles of the return that are predicted for each action."""

    def optimizer_epsilon(self) -> float:
        return self.optimizer_kwargs.eps or 0.01 / self.batch_size


class ActorCriticSettings(ReplaySettings):
    net_arch: Annotated[Architecture | None, Trait.ARCHITECTURE] = None
    """Hidden layer sizes: a list, or lists under pi and qf. None: [256, 256]; for TD3 and DDPG on
    vectors, [400, 300]."""
    n_critics: Annotated[Count, Field(le=100), Trait.ARCHITECTURE] = 2
    """The number of critics. Targets use their minimum Q-value."""
    noise_type: NoiseName = None
    """Noise on continuous actions: normal, linear-normal or ornstein-uhlenbeck."""
    noise_std: NonNegative = 0.1
    """The standard deviation of that noise, where the action space runs from -1 to 1."""
    noise_std_final: NonNegative = 0.0
    """The standard deviation of linear-normal noise at the end of the run."""

    @model_validator(mode="before")
    @classmethod
    def _std_turns_noise_on(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and "noise_std" in values:
            return {"noise_type": "normal", **values}
        return values

    @classmethod
    def overlay(cls, lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
        """`noise_std` turns noise on even where a lower source, such as a stored run, had none."""
        if "noise_std" in upper and lower.get("noise_type", "") is None:
            lower = {key: value for key, value in lower.items() if key != "noise_type"}
        return super().overlay(lower, upper)

    @classmethod
    def _pretraining_defaults(cls, values: Mapping[str, Any], given: Any) -> dict[str, Any]:
        warmup = {"critic_warmup": 2000} if given.get("data_share") else {}
        return super()._pretraining_defaults(values, given) | warmup


class SAC(ActorCriticSettings):
    """Haarnoja et al., arXiv 1812.05905; for discrete actions, Christodoulou, arXiv 1910.07207."""

    presets = "sac.yaml"
    strategies = STRATEGIES

    ent_coef: Annotated[float | str, PlainValidator(_temperature)] = "auto"
    """The entropy temperature, alpha: auto learns it, auto_X starts from X, a number fixes it."""
    target_entropy: Number | None = None
    """The entropy that a learned temperature aims for. None or auto: minus the number of action
    components, or half the maximum entropy of a discrete action."""
    target_update_interval: Count = 1
    """Gradient steps between updates of the target critics."""
    policy_delay: Count = 1
    """Critic steps for each step of the actor and the temperature."""
    log_std_init: Annotated[Number, Field(ge=-20, le=20), Trait.NEEDS_SDE] = -3.0
    """Starting log standard deviation of gSDE's noise."""
    clip_mean: Annotated[NonNegative, Trait.ARCHITECTURE, Trait.NEEDS_SDE] = 2.0
    """With gSDE, the limit of an action's mean before tanh, which would flatten the noise. 0: no
    limit."""
    use_sde_at_warmup: Annotated[bool, Trait.NEEDS_SDE] = False
    """With gSDE, the policy takes the steps before learning_starts, in place of uniform actions."""

    @field_validator("target_entropy", mode="before")
    @classmethod
    def _auto_is_none(cls, value: Any) -> Any:
        return None if value == "auto" else value

    def first_log_temperature(self) -> float:
        start = float(str(self.ent_coef).removeprefix("auto").lstrip("_") or 1)
        return math.log(start) if start else -math.inf


class TQC(SAC):
    """Kuznetsov et al., arXiv 2005.04269."""

    presets = "tqc.yaml"

    n_quantiles: Annotated[Count, Field(le=1000), Trait.ARCHITECTURE] = 25
    """Quantiles that each critic predicts."""
    top_quantiles_to_drop_per_net: Annotated[Integer, Field(ge=0)] = 2
    """The highest quantiles that targets leave out, for each critic."""

    @model_validator(mode="after")
    def _check_quantiles(self) -> Self:
        if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ValueError("top_quantiles_to_drop_per_net must be less than n_quantiles")
        return self


class CrossQ(SAC):
    """Bhatt et al., arXiv 1902.05605, with sb3-contrib's defaults."""

    presets = "crossq.yaml"
    fixed = frozenset({"tau", "target_update_interval"})

    learning_rate: Rate = constant(1e-3)
    optimizer_kwargs: OptimizerOptions = OptimizerOptions(betas=[0.5, 0.999])
    net_arch: Annotated[Architecture | None, Trait.ARCHITECTURE] = None
    """Hidden layer sizes: a list, or lists under pi and qf. None: [256, 256] and [1024, 1024]."""
    policy_delay: Count = 3
    batch_norm: Annotated[bool, Trait.ARCHITECTURE] = True
    """Batch renormalisation before each layer. Without it, the critics are likely to diverge."""
    batch_norm_momentum: PositiveFraction = 0.01
    """How far its running statistics move towards each minibatch's."""
    batch_norm_eps: Annotated[Positive, Trait.ARCHITECTURE] = 1e-3
    """It is added to each variance."""
    renorm_warmup_steps: Annotated[Integer, Field(ge=0, le=10_000_000)] = 100_000
    """Gradient steps for which it is plain batch normalisation."""

    @model_validator(mode="before")
    @classmethod
    def _keep_betas(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(values.get("optimizer_kwargs"), Mapping):
            options = {"betas": [0.5, 0.999], **values["optimizer_kwargs"]}
            return {**values, "optimizer_kwargs": options}
        return values

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_norm and min(self.batch_sizes()) < 2:
            raise ValueError("batch_norm takes a minibatch's variance; use a batch_size from 2")
        return self


class TD3(ActorCriticSettings):
    """Fujimoto et al., arXiv 1802.09477."""

    presets: ClassVar[str | None] = "td3.yaml"
    strategies: ClassVar[tuple[str, ...]] = ("bc", "normal")
    fixed = SDE_SETTINGS

    learning_rate: Rate = constant(1e-3)
    noise_type: NoiseName = "normal"
    policy_delay: Count = 2
    """Critic steps for each step of the actor and the targets."""
    target_policy_noise: NonNegative = 0.2
    """The standard deviation of the target policy smoothing noise."""
    target_noise_clip: NonNegative = 0.5
    """That noise is clipped to plus or minus this."""


class DDPG(TD3):
    """Lillicrap et al., arXiv 1509.02971: TD3 with one critic, no delay and no smoothing."""

    fixed = SDE_SETTINGS | {"policy_delay", "target_policy_noise", "target_noise_clip"}

    n_critics: Annotated[Count, Field(le=100)] = 1
    policy_delay: Count = 1
    target_policy_noise: NonNegative = 0.0


class TD7(TD3):
    """Fujimoto et al., arXiv 2306.02451."""

    presets = "td7.yaml"
    strategies = ("normal",)
    fixed = SDE_SETTINGS | {"tau"}

    learning_rate: Rate = constant(3e-4)
    net_arch: Annotated[Architecture | None, Trait.ARCHITECTURE] = None
    """Hidden layer sizes: a list, or lists under pi and qf. None: [256, 256]."""
    activation_fn: ActivationName = "relu"
    """The actor's. The critics and the encoders have ELU."""
    embedding_dim: Annotated[Count, Trait.ARCHITECTURE] = 256
    """The width of the learned embeddings, and of their encoders' two hidden layers."""
    policy_delay: Count = 2
    """Critic steps for each step of the actor."""
    target_update_interval: Count = 250
    """Gradient steps between copies to the targets."""
    prioritized_replay: bool = True
    prioritized_replay_alpha: Fraction = 0.4
    prioritized_replay_beta: Rate = constant(0.0)

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        for name in ("memory", "features_extractor_class", "grid_cnn"):
            if getattr(self, name):
                raise ValueError(
                    f"{name}: td7 learns its own embedding of a vector of state, by predicting the "
                    "next one's; use td3 or sac"
                )
        return self
