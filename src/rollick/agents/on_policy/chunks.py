"""A rollout as a network with memory learns from it: in chunks of consecutive steps."""

import numpy as np
import torch
from torch import Tensor

from rollick.arrays import Array, Carry, take
from rollick.data.rollout import Batch
from rollick.nets.encoders import to_tensors
from rollick.nets.network import Network, Sequences


class Chunks:
    """Passes a rollout through the memories once, with the weights that acted.

    That gives the features for values and old log-probabilities, and the carry at each chunk's
    start, which is the only place where one is kept. Chunk `k` is env `k % envs` in period
    `k // envs`.
    """

    @torch.no_grad()
    def __init__(
        self,
        network: Network,
        batch: Batch,
        carries: list[Carry],
        length: int,
        device: torch.device,
    ) -> None:
        self._network, self._batch, self._device = network, batch, device
        steps, envs = batch.first.shape
        encoded = network.encode(batch.inputs, device)
        successors = network.encode(batch.bootstrap_inputs, device)
        edge_times, edge_envs = np.divmod(batch.bootstrap_rows, envs)
        starts, outputs, edges = [], [], []
        for start in range(0, steps, length):
            period, first = encoded[start * envs :][: length * envs], batch.first[start:][:length]
            if (inside := edge_times // length == start // length).any():
                places = edge_times[inside] - start, edge_envs[inside]
                edges.append(self._branch(period, first, carries, *places, successors[inside]))
            starts.append(carries)
            features, carries = network.remember(period, carries, first)
            outputs.append(features)

        self.features = [torch.cat(parts) for parts in zip(*outputs, strict=True)]
        """Each memory's outputs for the batch's inputs, [rows, size]."""
        self.bootstrap_features = [torch.cat(parts) for parts in zip(*edges, strict=True)]
        self.last_carries = carries
        self._carries: list[Carry] = [
            {key: torch.cat([each[key] for each in parts]) for key in parts[0]}
            for parts in zip(*starts, strict=True)
        ]
        # A last period that is short repeats its last step, from which nothing is learned again.
        times = np.arange(length)[:, None] + np.arange(0, steps, length).repeat(envs)
        self._rows = np.minimum(times, steps - 1) * envs + np.tile(np.arange(envs), len(starts))
        self._is_learned = np.isin(self._rows, batch.learning_rows) & (times < steps)
        self.useful = np.flatnonzero(self._is_learned.any(axis=0))
        """The chunks that have a step to learn from."""

    def minibatch(self, chunks: Array) -> tuple[Sequences, Array]:
        """Those chunks, and the rollout's rows that the network's outputs will stand for."""
        rows, is_learned = self._rows[:, chunks], self._is_learned[:, chunks]
        sequences = Sequences(
            to_tensors(take(self._batch.inputs, rows.ravel()), self._device),
            self._batch.first.ravel()[rows],
            [take(carry, chunks) for carry in self._carries],
            np.flatnonzero(is_learned),
        )
        return sequences, rows[is_learned]

    def _branch(
        self,
        period: Tensor,
        first: Array,
        carries: list[Carry],
        times: Array,
        envs: Array,
        successors: Tensor,
    ) -> list[Tensor]:
        """The memories' outputs for `successors`, each following step `times` of env `envs`."""
        # One step longer than the period, for the successors of its last step.
        padded = np.minimum(np.arange(times.max() + 2), len(first) - 1)[:, None]
        encoded, first = period.unflatten(0, first.shape)[padded, envs], first[padded, envs]
        places = times + 1, np.arange(len(envs))
        encoded[places], first[places] = successors, False
        carries = [take(carry, envs) for carry in carries]
        outputs, _ = self._network.remember(encoded.flatten(0, 1), carries, first)
        return [each.unflatten(0, first.shape)[places] for each in outputs]
