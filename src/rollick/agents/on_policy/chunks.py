"""A rollout as a network with memory learns from it: in chunks of consecutive steps."""

from functools import partial

import numpy as np
import torch

from rollick.arrays import VECTOR, Array, Arrays, join, prefixed, take, unprefixed
from rollick.data.rollout import Batch
from rollick.nets.encoders import StandardEncoder
from rollick.nets.network import Network
from rollick.nets.parameters import to_arrays
from rollick.recording.backend import Backend, Recorded
from rollick.recording.padding import padding
from rollick.recording.recorder import Tensors


class Chunks:
    """Passes each rollout through the memories once, with the weights that acted.

    That gives the features for values and old log-probabilities, and the carry at each chunk's
    start, which is the only place where one is kept. Chunk `k` is env `k % envs` in period
    `k // envs`.
    """

    def __init__(self, network: Network, backend: Backend, envs: int, length: int) -> None:
        self._network, self._length = network, length
        is_users = not isinstance(network.encoder, StandardEncoder)
        self._encode = Recorded(self._encoded, backend, "the encoder", is_users=is_users)
        self._remember = Recorded(self._remembered, backend, "the memory")
        self._look_ahead = Recorded(partial(self._remembered, keeps=False), backend, "the memory")
        self._needs_encoder = is_users or not network.encoder.is_identity
        self.carries: Arrays = {}
        """Each memory's, under `carry0` and `carry1`, from the start of the rollout."""
        for index, memory in enumerate(network.memories):
            blank = memory.blank(torch.zeros(envs), is_full=True)
            self.carries |= prefixed(f"carry{index}", to_arrays(blank))

    def read(self, batch: Batch) -> tuple[Arrays, Arrays]:
        """Each memory's outputs for the batch's inputs, and for its bootstrap inputs.

        A critic that reads `critic_only` keys gets the inputs themselves beside them.
        """
        length, (steps, envs) = self._length, batch.first.shape
        encoded, successors = map(self._features, (batch.inputs, batch.bootstrap_inputs))
        encoded = encoded.reshape(steps, envs, -1)
        bootstrap_times, bootstrap_envs = np.divmod(batch.bootstrap_rows, envs)
        starts, outputs, bootstrap_outputs = [], [], []
        for start in range(0, steps, length):
            period, first = encoded[start:][:length], batch.first[start:][:length]
            if (inside := bootstrap_times // length == start // length).any():
                places = bootstrap_times[inside] - start, bootstrap_envs[inside]
                bootstrap_outputs.append(self._branch(period, first, *places, successors[inside]))
            starts.append(self.carries)
            results = self._remember({"encoded": period, "first": first, **self.carries})
            self.carries = {key: results.pop(key) for key in self.carries}
            outputs.append(results)

        self._batch, self._starts = batch, join(starts)
        # A last period that is short repeats its last step, from which nothing is learned again.
        times = np.arange(0, steps, length).repeat(envs)[:, None] + np.arange(length)
        self._rows = np.minimum(times, steps - 1) * envs + (np.arange(len(times)) % envs)[:, None]
        is_learned = np.zeros(steps * envs, bool)
        is_learned[batch.learning_rows] = True
        self._is_learned = is_learned[self._rows] & (times < steps)
        self.useful = np.flatnonzero(self._is_learned.any(axis=1))
        """The chunks that have a step to learn from."""
        if self._network.privileged is None:
            return join(outputs), join(bootstrap_outputs)
        return join(outputs) | batch.inputs, join(bootstrap_outputs) | batch.bootstrap_inputs

    def minibatches(self, chunks: Array, width: int, pads: bool) -> tuple[Arrays, Array]:
        """The inputs for `chunks` [steps, count], and the rollout's rows that the outputs are for.

        Copies of chunks fill each minibatch up to `width`. If it `pads`, so do copies of rows.
        """
        steps, count = chunks.shape
        chunks = chunks[:, np.arange(width) % count]
        rows, is_learned = self._rows[chunks], self._is_learned[chunks]
        is_learned[:, count:] = False
        rows, is_learned = (each.swapaxes(1, 2).reshape(steps, -1) for each in (rows, is_learned))
        inputs = prefixed("inputs", take(self._batch.inputs, rows)) | take(self._starts, chunks)
        inputs["first"] = self._batch.first.ravel()[rows].reshape(steps, -1, width)
        if is_learned.all():
            return inputs, rows
        counts = is_learned.sum(1)
        places, mask = padding(counts, rows.shape[1] if pads else counts.max())
        wanted = np.take_along_axis(np.argsort(~is_learned, axis=1, stable=True), places, 1)
        return inputs | {"rows": wanted, "mask": mask}, np.take_along_axis(rows, wanted, 1)

    def release(self) -> None:
        """Let go of the rollout."""
        del self._batch, self._starts

    def _branch(
        self, period: Array, first: Array, times: Array, envs: Array, successors: Array
    ) -> Arrays:
        """The memories' outputs for `successors`, each following step `times` of env `envs`."""
        count = len(envs)
        copies = np.arange(self._look_ahead.padded(count, 1)) % count
        times, envs, successors = times[copies], envs[copies], successors[copies]
        # One step longer than a period, for the successors of its last step.
        steps = np.minimum(np.arange(self._length + 1), len(first) - 1)[:, None]
        encoded, first = period[steps, envs], first[steps, envs]
        places = times + 1, np.arange(len(envs))
        encoded[places], first[places] = successors, False
        results = self._look_ahead({"encoded": encoded, "first": first, **take(self.carries, envs)})
        rows = (places[0] * len(envs) + places[1])[:count]
        return take(results, rows)

    def _features(self, inputs: Arrays) -> Array:
        return self._encode.on_rows(inputs)["encoded"] if self._needs_encoder else inputs[VECTOR]

    @torch.no_grad()
    def _encoded(self, inputs: Tensors) -> Tensors:
        return {"encoded": self._network.encoder(inputs)}

    @torch.no_grad()
    def _remembered(self, given: Tensors, keeps: bool = True) -> Tensors:
        """Each memory's outputs and, if it `keeps` them, the carries after those."""
        names = [f"carry{index}" for index in range(len(self._network.memories))]
        carries = [unprefixed(name, given) for name in names]
        encoded = given["encoded"].flatten(0, 1)
        outputs, carries = self._network.remember(encoded, carries, given["first"])
        results = {f"features{index}": each for index, each in enumerate(outputs)}
        for name, carry in zip(names, carries, strict=True) if keeps else ():
            results |= prefixed(name, carry)
        return results
