"""A policy together with everything it needs to act on raw observations."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from rollick.agents.actor import Diverged
from rollick.algorithms import ALGORITHMS
from rollick.arrays import MASK, PREVIOUS, VECTOR, Array, Arrays, Carry, State, join, round_up, take
from rollick.data.preprocessor import Preprocessor
from rollick.data.previous_step import PreviousStep
from rollick.envs.compiled.group import CompiledEnvs
from rollick.envs.spaces import serialization as stored_spaces
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.spaces.values import to_array
from rollick.envs.vector.group import EnvGroup
from rollick.envs.wrappers.minigrid import sees_categories_as_pixels
from rollick.errors import InputError, TrainingError
from rollick.inference import runtime, sizes
from rollick.inference.inspection import Inspection, Inspector, to_inspection
from rollick.inference.reading import Reader, Reading
from rollick.nets.parameters import load_arrays, to_arrays
from rollick.notices import warn
from rollick.randomness import derive_seed, own_globals
from rollick.recording.backend import Backend
from rollick.recording.defaults import torch_defaults
from rollick.settings.base import Settings
from rollick.settings.fields import at_least
from rollick.settings.yaml_files import dump_yaml

_SMALL_BATCH, _LARGEST_BATCH = 8, 256


class PolicyState(NamedTuple):
    """What `predict` remembers of the episode so far."""

    frames: Arrays
    carry: Carry
    whole_frames: float = math.inf
    """How many of the newest frames have the `critic_only` keys."""
    actions: Array | None = None
    """With `previous_action`, the latest ones."""


class Policy:
    """A trained policy, with its normaliser, frame stack and memory. `rollick.load` gives one.

    Public: `predict`, `inspect`, `seed`, `observation_space` and `action_space`.
    """

    def __init__(
        self, settings: Settings, observations: ObservationLayout, actions: ActionLayout
    ) -> None:
        normalize = settings.normalize
        self.settings = settings
        self.observation_space: spaces.Space[Any] = observations.space
        self.action_space: spaces.Space[Any] = actions.space
        self.action_layout = actions
        sizes.require_frames_fit(settings, observations)
        previous, clips = None, bool(settings.atari and settings.atari.clip_reward)
        if settings.previous_action is not None:
            previous = PreviousStep(actions, settings.previous_action.reward, clips)
        self._has_warned_of_reward = False
        self.preprocessor = Preprocessor(
            observations,
            settings.frame_stack,
            normalize.clip_obs if normalize.norm_obs else None,
            settings.masked_indices,
            keys=normalize.norm_obs_keys,
            epsilon=normalize.epsilon,
            scales_pixels=settings.normalize_images,
            previous=previous,
            pads_with_zeros=settings.frame_padding == "zeros",
        )
        self._reader = Reader(settings, self.preprocessor, actions)
        self.backend = runtime.choose_backend(settings, observations)
        actor_class = ALGORITHMS[settings.algo].agent_class(actions).Actor
        with building_networks(settings, self.backend, "weights"):
            self.actor = actor_class(settings, self.preprocessor, actions, self.backend)
        self._inspector = Inspector(self.actor)
        self.random: np.random.Generator | None = None
        """For `predict` to sample from, in place of torch's generator."""

    def fit_to(self, envs: EnvGroup) -> None:
        """Internal: refuse environments that it cannot play in, and prepare the others."""
        layouts = self.preprocessor.layout, self.action_layout
        may_lack, from_data = self.settings.critic_only, self.settings.has_own_spaces
        require_matching_spaces(*layouts, envs, may_lack, from_data=from_data)

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Internal. See `Actor.act`."""
        return self.actor.act(inputs, carry, first, random)

    def seed(self, seed: int | None) -> None:
        """Sampled actions then repeat for that seed. With None, they follow `torch.manual_seed`."""
        self.random = None if seed is None else np.random.default_rng(at_least(0, "seed", seed))

    def predict(
        self,
        obs: Any,
        state: PolicyState | None = None,
        deterministic: bool = True,
        *,
        episode_start: Any = None,
        action_mask: Any = None,
        reward: Any = None,
    ) -> tuple[Any, PolicyState | None]:
        """Return the action for one raw observation, or a batch of actions for a batch of them.

        Pass the returned state to the next call; None starts an episode. In a batch,
        `episode_start` [batch] starts one in just the marked rows. The state is None for a policy
        that remembers nothing. `obs` may leave out the `critic_only` keys. A policy that learned
        with masks needs an `action_mask`, unless its observations hold one. One with
        `previous_action` has its last action in the state, and needs the `reward` that it earned.
        """
        if isinstance(deterministic, list | tuple) or getattr(deterministic, "shape", None):
            raise InputError(
                "deterministic must be True or False. Stable-Baselines3 has episode_start in that "
                "place; here, pass it by name: predict(obs, state, episode_start=...)."
            )
        reading = self._reader(obs, action_mask)
        inputs, state, first = self._advance(reading, state, episode_start, reward)
        random = None if deterministic else self.random or _from_torch()
        try:
            actions, carry = self._act_on_any(inputs, state.carry, first, random)
        except Diverged:
            raise InputError(
                "the policy's output is not finite. Check the observation's scale."
            ) from None
        layout = self.action_layout
        action = layout.to_env(actions) if reading.is_batch else layout.split(actions)[0]
        if self.preprocessor.previous is not None:
            return action, state._replace(carry=carry, actions=actions.copy())
        remembers = carry or self.preprocessor.frame_stack > 1
        return action, state._replace(carry=carry) if remembers else None

    def inspect(
        self,
        obs: Any,
        state: PolicyState | None = None,
        *,
        episode_start: Any = None,
        action_mask: Any = None,
        reward: Any = None,
    ) -> Inspection:
        """What `predict` would choose from, given the same arguments. It changes nothing."""
        reading = self._reader(obs, action_mask)
        inputs, state, first = self._advance(reading, state, episode_start, reward)
        sees_all = state.whole_frames >= self.preprocessor.frame_stack
        flat = self._inspector.inspect(inputs, state.carry, first, sees_all)
        return to_inspection(flat, self.action_layout, reading.is_batch)

    def _advance(
        self, reading: Reading, state: PolicyState | None, episode_start: Any, reward: Any
    ) -> tuple[Arrays, PolicyState, Array]:
        """The network's inputs, the frames with this observation in them, and the first steps."""
        observations = reading.observations
        size, fresh = len(observations[VECTOR]), self.preprocessor.begin(observations)
        if state is None:
            first, frames, carry = np.ones(size, bool), fresh, {}
        else:
            first = np.zeros(size, bool) if episode_start is None else _flags(episode_start)
            if (
                not isinstance(state, PolicyState)
                or not len(state.frames[VECTOR]) == len(first) == size
            ):
                raise InputError(
                    f"state and episode_start must each be for {size} observations. "
                    "Pass the state that predict last returned, or None to start anew."
                )
            shapes = {key: each.shape for key, each in state.frames.items()}
            # Acting changes a carry's tensors in place, and the caller may use its state again.
            # As arrays, they are also checked again.
            carry = _copied(state.carry)
            fits = self.actor.fits(self._inspector.split(carry)[0], size)
            if shapes != {key: each.shape for key, each in fresh.items()} or not fits:
                raise InputError("state is from another policy. Pass None to start anew.")
            frames = self.preprocessor.push(state.frames, observations, first)
        others = {} if reading.masks is None else {MASK: reading.masks}
        if self.preprocessor.previous is not None:
            others[PREVIOUS] = self._previous_step(self.preprocessor.previous, state, first, reward)
        whole = math.inf if state is None or first.all() else state.whole_frames + 1
        state = PolicyState(frames, carry, whole if reading.is_whole else 0)
        return self.preprocessor.inputs(frames) | others, state, first

    def _previous_step(
        self, previous: PreviousStep, state: PolicyState | None, first: Array, reward: Any
    ) -> Array:
        if state is None or first.all():
            return previous.blank(len(first))
        if state.actions is None or state.actions.shape[1] != self.action_layout.components:
            raise InputError("state is from another policy. Pass None to start anew.")
        if reward is None and previous.has_reward and not self._has_warned_of_reward:
            self._has_warned_of_reward = True
            warn(
                "this policy has learned to read its last reward, and now gets 0. Pass it, as in "
                "predict(obs, state, reward=reward), or train with previous_action.reward false."
            )
        rewards = np.zeros(len(first)) if reward is None else _rewards(reward, len(first))
        return previous(state.actions, rewards) * ~first[:, None]

    def _act_on_any(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """`act` in batches of only a few sizes, since each size is a recording of its own."""

        def act(inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
            own, critics = self._inspector.split(carry)
            actions, own = self.act(inputs, own, first, random)
            return actions, own | self._inspector.follow(inputs, critics, first)

        if (size := len(first)) <= _SMALL_BATCH or self.backend.name == "torch":
            return act(inputs, carry, first)
        actions, carries = [], []
        for start in range(0, size, _LARGEST_BATCH):
            count = min(size - start, _LARGEST_BATCH)
            rows = start + np.arange(round_up(count, _SMALL_BATCH)) % count
            chosen, after = act(take(inputs, rows), take(carry, rows), first[rows])
            actions.append(chosen[:count])
            carries.append(take(_copied(after), slice(count)))
        return np.concatenate(actions), join(carries)

    @functools.cached_property
    def _settings_text(self) -> str:
        return dump_yaml(self.settings.written())

    def amend_settings(self, changes: dict[str, Any]) -> None:
        """Internal: for its checkpoints, and only in what no network depends on."""
        self.settings = self.settings.model_copy(update=changes)
        vars(self).pop("_settings_text", None)

    def state(self) -> State:
        return {
            "settings": self._settings_text,
            "observation_space": stored_spaces.to_state(self.observation_space),
            "action_space": stored_spaces.to_state(self.action_space),
            "uses_masks": self.settings.action_mask,
            "preprocessor": self.preprocessor.state(),
            "weights": to_arrays(self.actor.network.state_dict()),
        }

    def load_state(self, state: State) -> None:
        self.preprocessor.load_state(state["preprocessor"])
        load_arrays(self.actor.network.state_dict(), state["weights"])

    @classmethod
    def from_state(cls, state: State, settings: Settings) -> "Policy":
        policy = cls(settings, *stored_layouts(state))
        policy.load_state(state)
        return policy


def _copied(carry: Carry) -> Arrays:
    return {k: np.array(x.cpu().numpy() if torch.is_tensor(x) else x) for k, x in carry.items()}


def _flags(episode_start: Any) -> Array:
    try:
        return to_array(episode_start).ravel() != 0
    except ValueError as error:
        raise InputError(f"episode_start {error}.") from None


def _rewards(given: Any, count: int) -> Array:
    try:
        rewards = to_array(given).ravel().astype(float)
    except ValueError as error:
        raise InputError(f"reward {error}.") from None
    if len(rewards) != count or not np.isfinite(rewards).all():
        raise InputError(f"reward must be a finite number for each of the {count} observations.")
    return rewards


def _from_torch() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


@contextmanager
def building_networks(settings: Settings, backend: Backend, purpose: str) -> Iterator[None]:
    """Inside the block, first weights depend on nothing but the run's seed and `purpose`."""
    with (
        own_globals(derive_seed(settings.seed, purpose)),
        runtime.threads(backend, 1),
        torch_defaults(),
        sizes.counting_weights(),
    ):
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            if asked := re.search(r"tried to allocate (\d+) bytes", reason):
                reason = f"one of its arrays would need {int(asked[1]):,} bytes"
            raise InputError(
                f"the network cannot be built: {reason}. Check net_arch, memory and batch_size."
            ) from error


def stored_layouts(state: State) -> tuple[ObservationLayout, ActionLayout]:
    actions = ActionLayout(stored_spaces.from_state(state["action_space"]))
    mask_size = actions.choices if state.get("uses_masks") else 0
    return ObservationLayout(
        stored_spaces.from_state(state["observation_space"]), mask_size
    ), actions


def require_matching_spaces(
    observations: ObservationLayout,
    actions: ActionLayout,
    envs: EnvGroup,
    may_lack: Sequence[str] = (),
    *,
    from_data: bool = False,
) -> None:
    """Refuse environments whose spaces are not the ones that a policy was made for.

    If it learned with action masks, they then give those. Where it only acts, they `may_lack` its
    `critic_only` keys. If its spaces came `from_data`, their actions may be wider.
    """
    own = envs.observation_layout
    if may_lack and ObservationLayout(observations.space_without(may_lack)).agrees_with(own):
        envs.observation_layout = ObservationLayout(observations.space, absent=may_lack)
    if sees_categories_as_pixels(observations.space, envs.observation_layout.space):
        envs.observation_layout = ObservationLayout(observations.space)
    if not observations.agrees_with(envs.observation_layout):
        kind, ours, theirs = "observation", observations.space, envs.observation_layout.space
    elif not (
        actions.agrees_with(envs.action_layout)
        or (from_data and _confine(envs, actions, has_masks=bool(observations.mask_size)))
    ):
        kind, ours, theirs = "action", actions.space, envs.action_layout.space
    else:
        if observations.mask_size:
            envs.use_masks()
        return
    remedy = "Use the environment, arguments and wrappers that it was trained with."
    if from_data:
        remedy = f"Wrap the environment to fit, or train again with its {kind}_space."
    raise InputError(
        f"the policy's {kind} space is {ours}, but that of {envs.name} is {theirs}. {remedy}"
    )


def _confine(envs: EnvGroup, actions: ActionLayout, *, has_masks: bool) -> bool:
    """Whether they can take all of a policy's actions, and are now ready to."""
    theirs = envs.action_layout
    if not actions.lies_within(theirs) or (has_masks and actions.choices != theirs.choices):
        return False
    if (actions.first_choices != theirs.first_choices).any():
        # A policy counts choices from its own first. Compiled steps would take them as they are.
        if isinstance(envs, CompiledEnvs):
            return False
        envs.action_layout = actions
    return True


@contextmanager
def reporting_divergence() -> Iterator[None]:
    """Turn a saved policy's `Diverged` into an error that offers no remedy in the settings."""
    try:
        yield
    except Diverged as error:
        raise TrainingError(f"{error} is not finite, so the policy cannot act.") from None
