"""The settings that every algorithm has.

Names, meanings and defaults follow Stable-Baselines3 and RL Baselines3 Zoo where they have one.
Each field's docstring is its line in `rollick train --algo NAME --help`.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    field_validator,
    model_validator,
)

from rollick.settings.budget import ENDLESS, Pace, Seconds
from rollick.settings.curiosity import Curiosity, Stream
from rollick.settings.datasets import DataSource, InMemory, Space
from rollick.settings.families import Atari, MiniGrid, robot_interface
from rollick.settings.fields import (
    SHORT_FORM,
    Count,
    Folder,
    Fraction,
    Integer,
    Keywords,
    NonNegative,
    Number,
    Positive,
    Section,
    as_items,
    as_list,
    choice,
    whole_number,
)
from rollick.settings.memory import MemorySettings, PreviousAction
from rollick.settings.merging import merge
from rollick.settings.own_algorithm import OwnAlgorithm
from rollick.settings.plain import Unsaved, to_plain
from rollick.settings.pretrain import Pretrain
from rollick.settings.references import Named, NamedList, Reference, one_or_many
from rollick.settings.schedules import Rate, Schedule, constant
from rollick.settings.traits import Trait

_Decay = Annotated[Number, Field(ge=0, lt=1)]
_Padding = Annotated[Literal["first", "zeros"], BeforeValidator(choice)]
OptimizerName = Annotated[Literal["adam", "adamw", "rmsprop"], BeforeValidator(choice)]
ActivationName = Annotated[
    Literal[
        "tanh", "relu", "elu", "gelu", "leakyrelu", "silu", "mish", "selu", "sigmoid", "softplus"
    ],
    BeforeValidator(choice),
]
ANY_UNITS = 1e-30
"""The `normalize.epsilon` that hides no real quantity's variance."""


def _worker_count(value: Any) -> int | str:
    with suppress(ValueError):
        if value in ("auto", "each") or (value := whole_number(value)) >= 1:
            return value
    raise ValueError(f"{value!r:.60} is not auto, each or a number from 1")


def _norm_choice(value: Any) -> bool | str:
    with suppress(ValueError):
        return "critics" if choice(value) == "critics" else TypeAdapter(bool).validate_python(value)
    raise ValueError(f"{value!r:.60} is not true, false or critics")


OWN_SIMULATORS = "compiled", "envpool"
"""The values of `vec_env` that step another implementation of the task than Gymnasium's."""


class Normalize(Section):
    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    norm_obs_keys: list[str] | None = None
    epsilon: Annotated[Number, Field(ge=ANY_UNITS, le=1)] = 1e-8

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value is None or (isinstance(value, int) and value in (0, 1)):
            return {"norm_obs": bool(value), "norm_reward": bool(value)}
        return value


class OptimizerOptions(Section):
    eps: Positive | None = None
    """None: 1e-5 for policy gradients, 0.01 / batch_size for QR-DQN, and 1e-8 for the rest."""
    weight_decay: NonNegative | None = None
    """torch's default for None: 0.01 for AdamW, otherwise 0."""
    betas: list[_Decay] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    alpha: _Decay = 0.99


class CNNOptions(Section):
    """`features_extractor_kwargs` for the standard encoder, under Stable-Baselines3's names."""

    features_dim: Count | None = None
    cnn_output_dim: Count | None = None
    normalized_image: bool = False


class Settings(Section):
    presets: ClassVar[str | None] = None
    """The file in `presets/`, if there is one."""
    default_epsilon: ClassVar[float] = 1e-8
    logs_by_episode: ClassVar[bool] = False
    """`log_interval` counts episodes, not updates."""
    strategies: ClassVar[tuple[str, ...]] = ("bc",)
    """The ways in which it can pretrain. The first is its default."""
    fixed: ClassVar[frozenset[str]] = frozenset()
    """Inherited fields that have no meaning for this algorithm, and stay at their defaults."""

    algo: Annotated[InstanceOf[str], Trait.NOT_TUNABLE]  # Plain `str` would copy an `OwnAlgorithm`.
    env: Annotated[Any, Trait.CHANGEABLE, Trait.TASK, Trait.NOT_TUNABLE, Trait.BEFORE_PRESET]
    n_timesteps: Annotated[Integer, Field(ge=0), Trait.CHANGEABLE, Trait.NOT_TUNABLE] = 1_000_000
    """Steps to train for, summed over the environments."""
    time_budget: Annotated[Seconds | None, Trait.CHANGEABLE, Trait.NOT_TUNABLE] = None
    """Train for this long: seconds, or text such as 5m or 1h30m. It takes the place of
    n_timesteps, unless that is given beside it, and schedules finish within it."""
    n_episodes: Annotated[Count | None, Trait.CHANGEABLE] = None
    """End sooner, after this many episodes. Schedules follow whichever budget is further spent."""
    stop_at_return: Annotated[Number | None, Trait.CHANGEABLE, Trait.NOT_TUNABLE] = None
    """End sooner, once an evaluation's mean return is at least this."""
    seed: Annotated[Integer, Field(lt=2**32), Trait.NOT_TUNABLE, Trait.BEFORE_PRESET] = -1
    """Seeds everything. A negative one is drawn at random and recorded."""

    n_envs: Count = 1
    """The number of parallel environments."""
    vec_env: Annotated[
        Literal["dummy", "subproc", "ray", "compiled", "envpool"],
        Trait.CHANGEABLE,
        Trait.INCIDENTAL,
    ] = "dummy"
    """dummy steps them in this process; subproc in worker processes; ray in workers on a Ray
    cluster; compiled runs classic control and your own CompiledEnv in Numba; envpool runs
    EnvPool's version of an id in C++."""
    n_workers: Annotated[
        int | str, PlainValidator(_worker_count), Trait.CHANGEABLE, Trait.INCIDENTAL
    ] = "each"
    """The workers that share the environments, for subproc and ray: a number, each (one for each
    environment) or auto (one for each core). New runs have auto."""
    worker_timeout: Annotated[Positive | None, Trait.CHANGEABLE, Trait.INCIDENTAL] = None
    """Seconds to wait for a worker's answer, before the run is saved and fails. None: for ever."""
    env_kwargs: Annotated[Keywords, Trait.CHANGEABLE, Trait.TASK, Trait.BEFORE_PRESET] = Field(
        default_factory=dict
    )
    """Arguments for gymnasium.make, or for the function that makes the environment."""
    env_wrapper: Annotated[NamedList, Trait.CHANGEABLE, Trait.TASK, Trait.BEFORE_PRESET] = Field(
        default_factory=list
    )
    """Wrappers, innermost first: dotted class names, each alone or mapped to its arguments."""
    gym_packages: Annotated[
        list[str], BeforeValidator(as_list), Trait.CHANGEABLE, Trait.INCIDENTAL, Trait.BEFORE_PRESET
    ] = Field(default_factory=list)
    """Modules to import first, because they register environments."""
    atari: Annotated[Atari | None, Trait.ARCHITECTURE, Trait.BEFORE_PRESET] = None
    """The standard Atari preprocessing: true, false, or a mapping with frame_skip,
    noop_max, screen_size, terminal_on_life_loss, forced_fire and clip_reward. Atari ids turn it
    on."""
    minigrid: Annotated[MiniGrid, Trait.ARCHITECTURE] = Field(default_factory=MiniGrid)
    """What a MiniGrid agent sees: symbolic, pixels, or a mapping with pixels, view_size, tile_size
    and max_episode_steps."""
    masked_indices: Annotated[
        list[Annotated[Integer, Field(ge=0)]], BeforeValidator(as_items), Trait.ARCHITECTURE
    ] = Field(default_factory=list)
    """Entries of the observation that are set to zero, as 1,3."""
    action_mask: Annotated[bool, Trait.ARCHITECTURE] = False
    """Take only legal actions: those that the observation's action_mask, the environment's
    action_masks() or info["action_mask"] allows."""
    critic_only: Annotated[list[str], BeforeValidator(as_items), Trait.ARCHITECTURE] = Field(
        default_factory=list
    )
    """Keys of a Dict observation that only the critic sees. The policy acts without them."""
    rescale_actions: Annotated[bool, Trait.ARCHITECTURE] = False
    """The policy acts from -1 to 1, which is stretched to the bounds of each Box. Replay learners
    always do."""
    normalize: Normalize = Field(default_factory=lambda: Normalize.model_validate(False))
    """true, or a mapping with norm_obs, norm_reward, clip_obs, clip_reward, norm_obs_keys (the
    parts of a Dict to normalise; None: all) and epsilon, which is added to each variance: 1e-30
    suits tiny units."""
    frame_stack: Annotated[Count, Trait.ARCHITECTURE] = 1
    """How many of the latest observations the policy sees. On Atari without memory: 4."""
    frame_padding: Annotated[_Padding, Trait.ARCHITECTURE] = "first"
    """What fills a frame stack at an episode's start: its first frame, or zeros as in SB3."""
    replay_on_resume: Annotated[bool | None, Trait.CHANGEABLE] = None
    """Resume open episodes by replaying their actions. None: yes, unless eval_env is train."""

    gamma: Fraction = 0.99
    """The discount factor."""
    learning_rate: Rate = constant(3e-4)
    """A number or a schedule: lin_X or cos_X (from X down to 0), lin_X_to_Y, cos_X_to_Y,
    exp_X_to_Y, pieces such as lin_0_to_X_at_0.1_to_Y and step_X_to_Y_at_0.5, or a function."""
    critic_learning_rate: Rate | None = None
    """The critics' own, with any encoder or memory that serves only them; like learning_rate."""
    optimizer_class: OptimizerName = "adam"
    """adam, adamw or rmsprop."""
    optimizer_kwargs: OptimizerOptions = Field(default_factory=OptimizerOptions)
    """A mapping with eps, weight_decay, betas (Adam and AdamW) and alpha (RMSprop)."""
    activation_fn: Annotated[ActivationName, Trait.ARCHITECTURE] = "tanh"
    """tanh, relu, elu, gelu, leakyrelu, silu, mish, selu, sigmoid or softplus."""
    layer_norm: Annotated[bool | str, PlainValidator(_norm_choice), Trait.ARCHITECTURE] = False
    """LayerNorm before each hidden layer's activation: true, or critics for those alone."""
    dropout: Annotated[list[_Decay], BeforeValidator(as_list)] = Field(default_factory=list)
    """The dropout probability of each hidden layer in turn."""
    layer_weight_decay: Annotated[list[NonNegative], BeforeValidator(as_list)] = Field(
        default_factory=list
    )
    """Weight decay for each hidden layer in turn, in place of the optimiser's."""
    memory: Annotated[MemorySettings | None, Trait.ARCHITECTURE] = None
    """trxl, gtrxl, lstm, gru, mamba2, mingru, or a mapping with kind, dim, layers, chunk_length and
    reconstruction_coef; for transformers also heads, length, positions and learned_positions; for
    mamba2 heads and state_size; for mingru span; for policy gradients also shared, and for replay
    learners burn_in."""
    previous_action: Annotated[PreviousAction | None, Trait.ARCHITECTURE] = None
    """true: the networks also read the last action and reward. A mapping with reward: false leaves
    the reward out."""
    curiosity: Curiosity | None = None
    """rnd, episodic, noveld, e3b, or a mapping with kind, ext_coef, int_coef (a schedule),
    int_gamma and the keys of that kind: indices, cell_size, revisits, update_proportion,
    warm_up_rollouts, learning_rate, embedding, net_arch, target_scale, target and predictor."""
    trained_agent: Annotated[Folder | None, Trait.INPUT_PATH] = None
    """A run or checkpoint to start from, with its architecture, weights, critics, normaliser and
    any replay buffer."""
    pretrain_buffer: Annotated[DataSource | None, Trait.INPUT_PATH] = None
    """An offline dataset to pretrain on: a CSV, Parquet, HDF5, .npz or .safetensors file, a Minari
    id or folder, a run with a replay buffer or, in Python, a mapping of arrays."""
    pretrain: Pretrain | None = None
    """How: exp, binary, bc, normal, or a mapping with strategy, n_iterations, n_steps, batch_size,
    n_action_samples, reduce, exp_temperature, off_policy_update_freq, n_eval_episodes,
    deterministic, add_to_buffer, data_share, critic_warmup, holdout, fqe_steps and columns, which
    maps observations, actions, rewards, episodes and the like to the data's own names."""
    action_space: Annotated[Space | None, Trait.ARCHITECTURE] = None
    """For a replay learner with no environment: auto, discrete, continuous, a number of choices, or
    a mapping with kind, low and high. The rest comes from the data. An environment's may be wider.
    """
    observation_space: Annotated[Space | None, Trait.ARCHITECTURE] = None
    """Like action_space. None: continuous."""
    use_sde: Annotated[bool, Trait.ARCHITECTURE] = False
    """State-dependent exploration (gSDE), for continuous actions."""
    sde_sample_freq: Annotated[Integer, Trait.NEEDS_SDE] = -1
    """Steps for which gSDE keeps its noise. Below 1: from one update to the next."""
    full_std: Annotated[bool, Trait.ARCHITECTURE, Trait.NEEDS_SDE] = True
    """gSDE learns a standard deviation for each feature and action. false: for each feature."""
    use_expln: Annotated[bool, Trait.ARCHITECTURE, Trait.NEEDS_SDE] = False
    """gSDE's standard deviations grow as 1 + log(1 + x) above 1, where exp(x) could explode."""
    normalize_images: Annotated[bool, Trait.ARCHITECTURE] = True
    """Divide the pixels of uint8 images by 255."""
    center_filters: Annotated[bool, Trait.ARCHITECTURE] = False
    """The CNN's first filters sum to zero, so that they see an image's contrasts and not its
    background."""
    grid_cnn: Annotated[bool, Trait.ARCHITECTURE] = False
    """A CNN reads each grid: an observation with two or three axes that is not a uint8 image."""
    features_extractor_class: Annotated[Named | None, Trait.CHANGEABLE, Trait.ARCHITECTURE] = None
    """Your own torch encoder: a class, or its dotted name."""
    features_extractor_kwargs: Annotated[Keywords, Trait.CHANGEABLE, Trait.ARCHITECTURE] = Field(
        default_factory=dict
    )
    """Arguments for that encoder. The standard one takes features_dim or cnn_output_dim, the width
    of each CNN's output: 512 for a lone image, and otherwise 256."""

    backend: Annotated[Literal["auto", "torch", "kernels"], Trait.CHANGEABLE] = "auto"
    """kernels records the torch code once and replays it, on a CPU; torch runs it eagerly. auto
    picks kernels, unless the device is a GPU or the encoder is your own."""
    compile: Annotated[bool, Trait.CHANGEABLE] = False
    """Pass the torch backend's updates through torch.compile. On a CPU it needs a C++ compiler."""
    device: Annotated[str, Trait.CHANGEABLE, Trait.INCIDENTAL] = "auto"
    """auto, cpu, cuda, cuda:N or mps. auto is a CUDA GPU, if there is one, for images, memory and
    your own encoder, and otherwise the CPU."""
    torch_deterministic: Annotated[bool, Trait.CHANGEABLE] = True
    """On CUDA, use only deterministic algorithms. false may be faster, but resumes inexactly."""
    num_threads: Annotated[Integer, Trait.CHANGEABLE, Trait.INCIDENTAL] = -1
    """Threads for matrix work and for stepping in compiled code. Below 1: chosen for the work."""

    eval_env: Annotated[Any, Trait.CHANGEABLE, Trait.TASK] = None
    """Where to evaluate: an id, a function, or train. None: new copies of env."""
    eval_env_kwargs: Annotated[Keywords | None, Trait.CHANGEABLE, Trait.TASK] = None
    """Arguments for the evaluation environment. None: env_kwargs, if it is the same task."""
    eval_freq: Annotated[Integer, Trait.CHANGEABLE, Trait.NOT_TUNABLE] = 10_000
    """Steps between evaluations. Below 1: never."""
    eval_episodes: Annotated[Count, Trait.CHANGEABLE] = 5
    """Episodes in each evaluation."""
    n_eval_envs: Annotated[Count, Trait.CHANGEABLE] = 1
    """The number of parallel evaluation environments."""
    save_freq: Annotated[Integer, Trait.CHANGEABLE, Trait.INCIDENTAL] = -1
    """Steps between numbered checkpoints. Below 1: only last and best are kept."""
    autosave_seconds: Annotated[NonNegative, Trait.CHANGEABLE, Trait.INCIDENTAL] = 60.0
    """The last checkpoint is renewed this often, which bounds what a crash can cost."""

    log_folder: Annotated[Folder, Trait.INCIDENTAL, Trait.NOT_TUNABLE] = "logs"
    """The run is written to LOG_FOLDER/ALGO/ENV_N."""
    uuid: Annotated[bool, Trait.INCIDENTAL] = False
    """End the run folder's name with a UUID."""
    tensorboard_log: Annotated[Folder | None, Trait.CHANGEABLE, Trait.INCIDENTAL] = None
    """Also write TensorBoard events, under this folder."""
    track: Annotated[bool, Trait.CHANGEABLE, Trait.INCIDENTAL] = False
    """Also log to Weights & Biases."""
    wandb_project_name: Annotated[str | None, Trait.CHANGEABLE, Trait.INCIDENTAL] = None
    """The Weights & Biases project. None: rollick."""
    wandb_entity: Annotated[str | None, Trait.CHANGEABLE, Trait.INCIDENTAL] = None
    """The Weights & Biases team."""
    wandb_group: Annotated[str | None, Trait.CHANGEABLE, Trait.INCIDENTAL] = None
    """The Weights & Biases group. None: exp_name."""
    wandb_tags: Annotated[
        list[str], BeforeValidator(as_list), Trait.CHANGEABLE, Trait.INCIDENTAL
    ] = Field(default_factory=list)
    """The Weights & Biases tags."""
    exp_name: Annotated[str | None, Trait.CHANGEABLE] = None
    """The run's label in reports, and its group in Weights & Biases."""
    capture_video: Annotated[bool, Trait.CHANGEABLE, Trait.INCIDENTAL] = False
    """Record a video of an episode after each evaluation, to videos/ in the run folder."""
    info_keywords: Annotated[
        list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]],
        BeforeValidator(as_items),
        Trait.CHANGEABLE,
        Trait.INCIDENTAL,
    ] = Field(default_factory=list)
    """Keys of each episode's last info to log, with their means in metrics and evaluations."""
    log_resources: bool = False
    """Add acting latency, update time, parameter counts and memory use to the metrics."""
    log_interval: Annotated[Integer, Trait.CHANGEABLE, Trait.INCIDENTAL] = 1
    """Updates between rows of metrics. Below 1: no rows."""
    verbose: Annotated[Integer, Field(ge=0, le=2), Trait.CHANGEABLE, Trait.INCIDENTAL] = 1
    """0 shows only warnings; 1 also progress; 2 also each row of metrics."""
    callback: Annotated[NamedList, Trait.CHANGEABLE] = Field(default_factory=list)
    """Subclasses of rollick.Callback, written like env_wrapper."""
    pace: Annotated[Pace | None, Trait.CHANGEABLE, Trait.NOT_TUNABLE] = None
    """Written when a time_budget is spent: how the schedules went, so that the run repeats."""

    @field_validator("device", mode="before")
    @classmethod
    def _check_device(cls, value: Any) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name := str(value).lower()):
            raise ValueError(f"{value!r:.80} is not auto, cpu, cuda, cuda:N or mps")
        return name

    @model_validator(mode="before")
    @classmethod
    def _stack_atari_frames(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and Atari.expand(values.get("atari")) is not None:
            return {"frame_stack": 1 if values.get("memory") else 4, **values}
        return values

    @model_validator(mode="before")
    @classmethod
    def _data_asks_for_pretraining(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.get("pretrain_buffer") is None:
            return values
        given = Pretrain.expand(values.get("pretrain") or {})
        if not isinstance(given, Mapping):
            return values
        defaults = cls._pretraining_defaults(values, given)
        if values.get("time_budget") is not None and values.get("n_timesteps") in (0, "0"):
            defaults["n_iterations"] = ENDLESS
        return {**values, "pretrain": {**defaults, **given}}

    @model_validator(mode="before")
    @classmethod
    def _time_replaces_steps(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.get("time_budget") is None:
            return values
        if values.get("pace") is not None:
            raise ValueError(
                "pace and n_timesteps are what an earlier time_budget came to; remove both, or "
                "give the new one as --time"
            )
        return {"n_timesteps": ENDLESS, **values}

    @classmethod
    def _pretraining_defaults(cls, values: Mapping[str, Any], given: Any) -> dict[str, Any]:
        return {"strategy": cls.strategies[0]}

    @model_validator(mode="after")
    def _check_pretraining(self) -> Self:
        if self.env is not None and self.observation_space and not self.action_space:
            raise ValueError("observation_space is for a run with no environment; leave it out")
        if self.action_space and "normal" not in self.strategies:
            raise ValueError("action_space needs a replay learner, such as iql")
        if (options := self.pretrain) is None:
            return self
        if self.pretrain_buffer is None:
            raise ValueError("pretrain needs data; name it with -b, or pretrain_buffer= in Python")
        if options.strategy not in self.strategies:
            raise ValueError(
                f"pretrain.strategy: {options.strategy} has no meaning for {self.algo}; "
                f"use {' or '.join(self.strategies)}, or another algorithm, such as sac"
            )
        if "normal" not in self.strategies and (keys := options.keys_for_replay()):
            raise ValueError(f"pretrain.{keys[0]} needs a replay learner, such as iql")
        return self

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.features_extractor_class is not None:
            return self
        if others := self.features_extractor_kwargs.keys() - CNNOptions.model_fields.keys():
            raise ValueError(
                f"features_extractor_kwargs needs a features_extractor_class for {min(others)} to "
                "go to; the standard encoder takes features_dim or cnn_output_dim"
            )
        options = self.cnn_options()
        if options.features_dim and options.cnn_output_dim:
            raise ValueError("features_dim and cnn_output_dim are the same width; give only one")
        return self

    @model_validator(mode="after")
    def _check_info_keywords(self) -> Self:
        if self.info_keywords and self.vec_env == "compiled":
            raise ValueError(
                "info_keywords: the steps of vec_env=compiled have no info; use vec_env=dummy"
            )
        return self

    @property
    def has_own_spaces(self) -> bool:
        """The policy's spaces come from data or from the user, and not from an environment."""
        return self.action_space is not None

    def cnn_options(self) -> CNNOptions:
        return CNNOptions.model_validate(self.features_extractor_kwargs)

    @classmethod
    def for_new_run(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """`values`, over the defaults that must not reach a stored run that lacks them."""
        values = {"n_workers": "auto", **values}
        if isinstance(values.get("atari"), Mapping):
            return merge({"atari": {"forced_fire": True}}, values)
        return values

    @classmethod
    def names(cls) -> list[str]:
        """The settings that users of this algorithm may give."""
        return [name for name in cls.model_fields if name not in cls.fixed]

    @classmethod
    def names_with(cls, trait: Trait) -> list[str]:
        """Those of `names` whose field has the trait, here or in a base class."""
        tables = [each.model_fields for each in cls.__mro__ if issubclass(each, Settings)]
        return [
            name
            for name in cls.names()
            if any(name in fields and trait in fields[name].metadata for fields in tables)
        ]

    @classmethod
    def translate(cls, layer: Mapping[str, Any]) -> dict[str, Any]:
        """One source's settings, with Stable-Baselines3's other spellings turned into ours."""
        result = dict(layer)
        for name in result.keys() & {"env_wrapper", "callback"}:
            # As lists they replace a lower source's; two lone mappings would be merged instead.
            result[name] = one_or_many(result[name])
        if "pretrain_buffer" in result:
            result["pretrain_buffer"] = InMemory.wrap(result["pretrain_buffer"])
        if "pretrain_params" in result:
            result["pretrain"] = result.pop("pretrain_params")
        pretrain = result.get("pretrain")
        keys = dict(pretrain) if isinstance(pretrain, Mapping) else {SHORT_FORM: pretrain}
        short = keys.pop(SHORT_FORM, None)
        if isinstance(short, str | os.PathLike) and re.search(r"[./-]", os.fspath(short)):
            result |= {"pretrain_buffer": short, "pretrain": keys}
        elif short is False:
            result["pretrain_buffer"] = None
        if "n_eval_episodes" in result:
            result["eval_episodes"] = result.pop("n_eval_episodes")
        if isinstance(result.get("policy_kwargs"), Mapping | None):
            result = {**(result.pop("policy_kwargs", None) or {}), **result}
        if result.get("seed", 0) is None:
            result["seed"] = -1
        if isinstance(result.get("verbose"), bool):
            result["verbose"] = int(result["verbose"])
        for name, value in result.items():
            # In their long form, sections merge key by key with those of other sources.
            if section := cls.section(name):
                result[name] = section.expand(value)
        return result

    @classmethod
    def overlay(cls, lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
        """One more source's settings, translated and laid over those so far."""
        if upper.get("time_budget") is not None:
            lower = {key: each for key, each in lower.items() if key != "pace"}
            if lower.get("n_timesteps") not in (0, "0"):  # A run that only pretrains stays one.
                lower.pop("n_timesteps", None)
        return merge(lower, cls.translate(upper))

    def optimizer_epsilon(self) -> float:
        return self.optimizer_kwargs.eps or self.default_epsilon

    def minibatch_size(self) -> int:
        """The usual number of rows in one gradient step."""
        raise NotImplementedError

    def chunk_length(self) -> int:
        """The consecutive steps of one environment that are trained on together."""
        raise NotImplementedError

    def rollout_length(self) -> int:
        """Each environment's steps in a rollout, or PPO's usual number where none is fixed."""
        return 128

    def streams(self, progress: float = 0.0) -> list[Stream]:
        """The environment's rewards, and then any bonus, at that point of the run."""
        if (options := self.curiosity) is None:
            return [Stream(1.0, self.gamma, True)]
        return [
            Stream(options.ext_coef, self.gamma, True),
            Stream(options.int_coef.at(progress), options.int_gamma, options.kind != "rnd"),
        ]

    def steps_between_updates(self) -> int | None:
        """Each environment's steps between two updates, or None where episodes decide that."""
        return None

    def sde_resample_interval(self) -> int | None:
        """The steps for which gSDE keeps its noise, or None for a whole episode."""
        return self.sde_sample_freq if self.sde_sample_freq > 0 else self.steps_between_updates()

    def evaluation_keywords(self, env: Any) -> dict[str, Any]:
        """The arguments for `env`, if it is the run's own training or evaluation environment."""
        is_training_env = _is_same(env, self.env)
        has_no_other = self.eval_env is None or _is_same(self.eval_env, "train")
        evaluates = is_training_env if has_no_other else _is_same(env, self.eval_env)
        if self.eval_env_kwargs is not None and evaluates:
            return robot_interface(env, self.env_kwargs) | self.eval_env_kwargs
        return self.env_kwargs if is_training_env else robot_interface(env, self.env_kwargs)

    def written(self) -> dict[str, Any]:
        """Plain data that reads back as these settings, but for any unsaved Python objects."""
        return to_plain({name: _written(getattr(self, name)) for name in self.names()})


def _is_same(env: Any, ours: Any) -> bool:
    # Of a function, a saved run knows only the name, and a lambda has none.
    if isinstance(ours, Unsaved):
        name = getattr(env, "__qualname__", "<lambda>")
        return name == ours.description and not name.endswith("<lambda>")
    if isinstance(env, str) and isinstance(ours, str):
        return env.rpartition(":")[2] == ours.rpartition(":")[2]
    return env is ours


def _written(value: Any) -> Any:
    if isinstance(value, OwnAlgorithm):
        return str(value)
    if isinstance(value, Schedule | Reference | Pace):
        return value.written()
    if isinstance(value, Section):
        return {name: _written(item) for name, item in value}
    return [_written(item) for item in value] if type(value) is list else value
