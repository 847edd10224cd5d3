"""The policy-gradient agent's computations on the kernels. See `policy_gradient_torch`."""

import itertools
from collections.abc import Iterator

import numpy as np

from rollick.agents.base import AgentContext, Diverged
from rollick.agents.kernel_calls import steps_in_a_call
from rollick.arrays import VECTOR, Array, Arrays, Carry
from rollick.kernels import mlp, policy_gradient, product
from rollick.kernels.optimizer import OptimizerConfig
from rollick.kernels.team import Pair
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.distributions import Gaussian
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters


class Kernels:
    def __init__(self, network: ActorCritic, parameters: FlatParameters) -> None:
        distribution, values = network.distribution, parameters.values.numpy()
        self._components, self._streams = len(distribution.widths), network.streams
        if isinstance(distribution, Gaussian):
            sizes, start, count = [], parameters.start(distribution.log_std), self._components
        else:
            sizes, start, count = distribution.widths, 0, 0
        self._model = model = policy_gradient.Model(
            parameters=values,
            actors=parameters.tables(network.heads),
            critic=parameters.tables([network.critic] if network.critic else []),
            activation=mlp.ACTIVATIONS[network.heads[0].activation],
            sizes=np.array(sizes, np.int64),
            log_std=values[start : start + count],
            log_std_start=start,
        )
        self.actor = (values, model.actors, model.activation, model.sizes, model.log_std)
        self.pair = Pair(may_share=False)
        self.has_own_threads = False
        """BLAS must then keep to one."""
        self._no_actions = np.empty((0, self._components), np.float32)

    def plan_updates(self, task: AgentContext, activation: str) -> None:
        is_paired = task.may_pair and len(self._model.critic) > 0
        self.pair = Pair(may_share=is_paired)
        for_blas = 1 if is_paired else task.threads
        self._model = self._model._replace(by_blocks=product.pays_off(activation, for_blas))
        self.has_own_threads = is_paired or self._model.by_blocks

    def act(self, inputs: Arrays, carry: Carry, first: Array, noise: Array) -> tuple[Array, Carry]:
        actions = np.empty((len(noise), self._components), np.float32)
        if not policy_gradient.act(*self.actor, inputs[VECTOR], noise, actions):
            raise Diverged("the policy's output")
        return actions, carry

    def evaluate_actions(self, inputs: Arrays, actions: Array | None) -> tuple[Array, Array]:
        rows = len(inputs[VECTOR])
        log_probabilities, values = (
            np.zeros(rows, np.float32),
            np.zeros((rows, self._streams), np.float32),
        )
        actions = self._no_actions if actions is None else actions
        policy_gradient.evaluate_actions(
            self._model, inputs[VECTOR], actions, log_probabilities, values
        )
        return log_probabilities, values

    def learn(
        self,
        inputs: Arrays,
        targets: policy_gradient.Targets,
        orders: Array,
        bounds: Array,
        objective: policy_gradient.Objective,
        optimizer: Optimizer,
        rule: OptimizerConfig,
    ) -> Array:
        buffers = (optimizer.gradients.numpy(), optimizer.moments.numpy(), optimizer.count)

        def update(orders: Array, bounds: Array) -> Array:
            given = self._model, inputs[VECTOR], targets, orders, bounds, objective, *buffers, rule
            rows = len(orders) * int(bounds[-1] - bounds[0])
            results = self.pair.run(lambda member: policy_gradient.update(member, *given), rows)
            return np.add.reduce(results)

        most = steps_in_a_call(int(bounds[1]), len(self._model.parameters))
        if len(orders) * (len(bounds) - 1) <= most:
            return update(orders, bounds)
        means, counts = [], []
        for epochs, edges in _pieces(orders, bounds, most):
            before = int(optimizer.count[0])
            means.append(update(epochs, edges))
            steps = int(optimizer.count[0]) - before
            # The minibatch that ends an update early is measured, though it takes no step.
            has_stopped = steps < len(epochs) * (len(edges) - 1)
            counts.append(steps + has_stopped)
            if has_stopped:
                break
        return np.average(means, axis=0, weights=counts)


def _pieces(orders: Array, bounds: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """`orders` and `bounds` for `most` minibatches at most: whole epochs, or parts of one."""
    minibatches = len(bounds) - 1
    epochs = max(1, most // minibatches)
    for epoch, index in itertools.product(
        range(0, len(orders), epochs), range(0, minibatches, most)
    ):
        yield orders[epoch : epoch + epochs], bounds[index : index + most + 1]
