"""The part of an agent that chooses actions, which is all that a saved policy needs."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.arrays import MASK, VECTOR, Array, Arrays, Carry
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.kernels import acting
from rollick.nets.choices import mask_actions
from rollick.nets.network import Network
from rollick.nets.parameters import FlatParameters
from rollick.recording.backend import Backend, Recorded
from rollick.recording.defaults import with_torch_defaults
from rollick.recording.program import Program
from rollick.recording.recorder import Tensors


class Diverged(ArithmeticError):  # noqa: N818
    """A loss, a gradient or an action is no longer finite. The loop words the remedy."""


def runs_users_code(part: object, settings: Any) -> bool:
    """Then it may have Python state, which a recording would freeze."""
    is_ours = type(part).__module__.startswith("rollick.")
    return not is_ours or settings.features_extractor_class is not None


def inherits(part: object, *methods: str) -> bool:
    """Whether those are all Rollick's own, so that a kernel may stand in for them."""
    return all(getattr(part, name).__module__.startswith("rollick.") for name in methods)


class Actor(ABC):
    """A network, and a function from its outputs and noise to actions.

    The noise comes from NumPy, so both backends and all devices follow one random stream.
    """

    noise_shape: tuple[int, ...] = (0,)
    """Of one environment's noise."""
    normal_noise = acting.SINGLE_NORMAL
    """How `noise` draws it for continuous actions, for a span to do the same."""

    def __init__(
        self, settings: Any, preprocessor: Preprocessor, actions: ActionLayout, backend: Backend
    ) -> None:
        self.settings, self.preprocessor = settings, preprocessor
        self.actions, self.backend = actions, backend
        self.network: Any = self.build().to(backend.device).eval()
        self.parameters = FlatParameters(self.network)
        self._memory = self.network.memories[0] if self.network.memories else None
        self._act = Recorded(
            self._step, backend, "acting", is_users=runs_users_code(self, settings)
        )

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        """Why it cannot act in this action space, or None if it can."""
        return None

    @abstractmethod
    def build(self) -> Network: ...

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """Actions [batch, components]. Zero noise gives the most likely ones.

        With action masks, the first outputs are one for each choice, and very low where illegal.
        """

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        """What `Policy.inspect` shows of the outputs, in the environment's units."""
        if self.actions.is_discrete:
            return {}
        return {"mean": self.most_likely(outputs, masks)[:, : self.actions.continuous]}

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        """[batch, *noise_shape]: Gumbel for discrete actions, and otherwise standard normal."""
        if self.actions.is_continuous:
            return random.standard_normal((batch, *self.noise_shape), np.float32)
        return random.gumbel(size=(batch, *self.noise_shape))

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Return actions, float32 [batch, components], and the next carry.

        `carry` is what the actor remembers between steps: empty at first, and opaque to callers.
        Its tensors change in place. `first` [batch] marks the rows that start an episode. Without
        `random`, it takes the most likely actions.
        """
        if random is None:
            noise = np.zeros((len(first), *self.noise_shape), np.float32)
        elif self.settings.use_sde:
            noise, carry = self._held_noise(carry, first, random)
        else:
            noise = self.noise(random, len(first))
        if self._memory is None:
            actions = self._act({**inputs, "noise": noise})["actions"]
        else:
            state, carry = self._memory_state(carry, len(first))
            actions = self._act({**inputs, "noise": noise, "first": first}, state)["actions"]
        if not math.isfinite(sum(actions.ravel().tolist())):
            raise Diverged("the policy's output")
        return actions, carry

    def for_span(
        self, inputs: Arrays, carry: Carry, first: Array
    ) -> tuple[acting.Actor, Program, Carry] | None:
        """`act` for a compiled span, its recording, and the carry, which the span changes."""
        envs, state, size = len(first), Tensors(), math.prod(self.noise_shape)
        noise, ages = np.zeros((envs, *self.noise_shape), np.float32), np.full(envs, -1)
        example, period = {**inputs, "noise": noise}, 1
        if self.settings.use_sde:
            noise, ages = carry.get("noise", noise).copy(), carry.get("noise_age", ages).copy()
            carry, period = (
                carry | {"noise": noise, "noise_age": ages},
                self.settings.sde_resample_interval(),
            )
        if self._memory is not None:
            (state, carry), example["first"] = self._memory_state(carry, envs), first
        if (program := self._act.program(example, state)) is None or program.draws_noise:
            return None
        program.prepare(1, state)
        rows = {name: each[0] for name, each in program.inputs.items()}
        actor = acting.Actor(
            frame=program.frame_address,
            inputs=rows[VECTOR],
            first=rows.get("first", np.empty(envs, np.float32)),
            noise=rows["noise"].reshape(-1),
            actions=program.outputs["actions"][0],
            distribution=acting.GUMBEL if self.actions.is_discrete else self.normal_noise,
            held_noise=noise.reshape(envs, size),
            noise_ages=ages,
            period=period or 0,
        )
        return actor, program, carry

    def most_likely(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """What `act` makes of the network's outputs without `random`, in torch, for export."""
        return self.sample(mask_actions(outputs, masks), outputs.new_zeros(1, *self.noise_shape))

    def fits(self, carry: Arrays, batch: int) -> bool:
        """Whether it could have made this carry. A memory checks the shapes of its own entries."""
        shapes = {key: each.shape for key, each in carry.items()}
        if self.settings.use_sde and "noise" in shapes:
            held = shapes.pop("noise"), shapes.pop("noise_age", None)
            if held != ((batch, *self.noise_shape), (batch,)):
                return False
        keys = self._memory.acting_keys if self._memory is not None else ()
        return shapes.keys() == set(keys) and all(x[:1] == (batch,) for x in shapes.values())

    def refresh(self, carry: Carry) -> Carry:
        """Without whatever a change of the weights has made stale."""
        return carry if self._memory is None else self._memory.refresh(carry)

    @torch.no_grad()
    def _step(self, inputs: Tensors, state: Tensors | None = None) -> Tensors:
        noise, first, masks = inputs.pop("noise"), inputs.pop("first", None), inputs.pop(MASK, None)
        features = self.network.encoder(inputs)
        if state:
            features = self.network.memories[0].step(features, state, first)
        outputs = self.network.outputs(features)
        actions = self.sample(mask_actions(outputs, masks), noise)
        # An argmax or a tanh would hide an output that is not finite.
        return {"actions": actions + 0 * outputs.sum(1, keepdim=True)}

    def _memory_state(self, carry: Carry, batch: int) -> tuple[Tensors, Carry]:
        assert self._memory is not None
        state: Tensors = {key: carry.get(key) for key in self._memory.acting_keys}  # type: ignore[misc]
        if all([type(each) is Tensor for each in state.values()]):  # noqa: C419  (it is faster)
            return state, carry
        state = with_torch_defaults(self._memory.start)(carry, batch)
        return state, carry | state

    def _held_noise(
        self, carry: Carry, first: Array, random: np.random.Generator
    ) -> tuple[Array, Carry]:
        """gSDE's noise for this step, and the carry that holds it for the next ones."""
        if "noise" not in carry:
            noise, ages = self.noise(random, len(first)), np.zeros(len(first), np.int64)
        else:
            noise, ages, period = (
                carry["noise"],
                carry["noise_age"] + 1,
                self.settings.sde_resample_interval(),
            )
            if (is_due := first if period is None else ages % period == 0).any():
                noise = noise.copy()
                noise[is_due] = self.noise(random, is_due.sum())
        return noise, {**carry, "noise": noise, "noise_age": ages}
