"""The actor of every on-policy algorithm."""

import numpy as np
from torch import Tensor

from rollick.agents.actor import Actor
from rollick.arrays import VECTOR, Array, Arrays, Carry
from rollick.kernels import rollout
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.choices import mask_actions
from rollick.recording.recorder import Tensors


class StochasticActor(Actor):
    network: ActorCritic

    def build(self) -> ActorCritic:
        network = ActorCritic(self.preprocessor, self.actions, self.settings)
        self._distribution = network.distribution
        self.noise_shape = network.distribution.noise_shape
        return network

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self._distribution.sample(outputs, noise)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return self._distribution.noise(random, batch)

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        return self._distribution.describe(mask_actions(outputs, masks))

    def plan_span(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator, steps: int
    ) -> tuple[rollout.Actor, Carry] | None:
        """`act` for up to so many `steps` of a compiled rollout, and the carry after them."""
        envs, state = len(first), Tensors()
        hold = self.settings.sde_hold() if self.settings.use_sde else 1
        example = {**inputs, "noise": np.zeros((envs, *self.noise_shape), np.float32)}
        if self._memory is not None:
            (state, carry), example["first"] = self._memory_state(carry, envs), first
        if (
            not hold
            or (program := self._act.program(example, state)) is None
            or program.draws_noise
        ):
            return None
        steps = min(steps, program.longest_call)

        age = int(carry["noise_age"][0]) + 1 if "noise" in carry else 0
        held = [carry["noise"]] if age % hold else []
        draws = (age % hold + steps - 1) // hold + 1 - len(held)
        noise = np.concatenate([*held, self.noise(random, draws * envs)], dtype=np.float32)
        if self.settings.use_sde:
            carry = carry | {"noise": noise[-envs:], "noise_age": np.full(envs, age + steps - 1)}

        program.prepare(1, state)
        rows = {name: each[0] for name, each in program.inputs.items()}
        return rollout.Actor(
            interpreter=program.interpreter_address,
            frame=program.frame_address,
            inputs=rows[VECTOR],
            first=rows.get("first", np.empty(envs, np.float32)),
            noise=rows["noise"].reshape(-1),
            actions=program.outputs["actions"][0],
            draws=noise.reshape(len(noise) // envs, -1),
            schedule=(age % hold + np.arange(steps)) // hold,
        ), carry
