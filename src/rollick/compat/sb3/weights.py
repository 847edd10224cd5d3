"""Stable-Baselines3's weights under Rollick's names, and in its order of inputs and outputs."""

import re
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.arrays import VECTOR, Array, Arrays
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import Leaf

Layers = list[tuple[Array, Array]]
"""Each linear layer's weight [outputs, inputs] and bias."""

_CNN = {"cnn.0": 0, "cnn.2": 2, "cnn.4": 4, "linear.0": 7}


def layers(weights: Arrays, *prefixes: str) -> Layers:
    """Those of each module in turn, whether it is one layer or a `Sequential`."""
    found = []
    for prefix in prefixes:
        pattern = re.compile(rf"({re.escape(prefix)}(?:\.(\d+))?)\.weight")
        matches = sorted(
            filter(None, map(pattern.fullmatch, weights)), key=lambda x: int(x[2] or 0)
        )
        found += [(weights[each[0]], weights[f"{each[1]}.bias"]) for each in matches]
    return found


def actor_layers(weights: Arrays, target: str = "") -> Layers:
    """Whichever family they are of."""
    on_policy = "mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"
    greedy = (f"{name}{target}.{name}" for name in ("q_net", "quantile_net"))
    return layers(weights, *on_policy, *greedy, f"actor{target}.latent_pi", f"actor{target}.mu")


def value_layers(weights: Arrays) -> Layers:
    """Layers that actor and critic shared, as they could before version 1.8, go to both."""
    return layers(weights, "mlp_extractor.shared_net", "mlp_extractor.value_net", "value_net")


def critic_layers(weights: Arrays, target: str = "") -> list[Layers]:
    pattern = re.compile(rf"(critic{target}\.(qf\d+|q\d_net|q_networks\.\d+))\.")
    prefixes = dict.fromkeys(each[1] for each in map(pattern.match, weights) if each)
    return [layers(weights, each) for each in prefixes]


class Converter(NamedTuple):
    """Each public method gives the arrays for one network's `state_dict`."""

    weights: Arrays
    preprocessor: Preprocessor
    leaves: list[Leaf]
    """In the order in which Stable-Baselines3 joins their features."""
    actions: ActionLayout

    def actor_critic(self) -> Arrays:
        weights, (actor, critic) = (
            self.weights,
            (actor_layers(self.weights), value_layers(self.weights)),
        )
        if isinstance(self.actions.space, spaces.MultiBinary):
            # A Bernoulli's logit is that of a choice between two, where the other's is 0.
            weight, bias = (np.stack([0 * x, x], 1).reshape(-1, *x.shape[1:]) for x in actor[-1])
            actor[-1] = weight, bias
        has_own = any(name.startswith("pi_features_extractor.") for name in weights)
        arrays = self._encoder("pi_features_extractor" if has_own else "features_extractor")
        if "log_std" in weights:
            arrays["distribution.log_std"] = weights["log_std"].T
        if "lstm_actor.weight_ih_l0" not in weights:
            return arrays | self._head("actors.0", actor) | self._head("critic", critic)

        # Rollick's heads read the LSTM's output, and then the features too.
        features = weights["lstm_actor.weight_ih_l0"].shape[1]
        actor[0], critic[0] = (
            (np.pad(w, [(0, 0), (0, features)]), b) for w, b in (actor[0], critic[0])
        )
        if linear := layers(weights, "critic"):  # It stands in for the critic's LSTM.
            (weight, bias), (inner, shift) = critic[0], linear[0]
            weight = weight[:, : len(shift)]
            critic[0] = (
                np.hstack([0 * weight, self._ordered(weight @ inner)]),
                bias + weight @ shift,
            )
        for number, name in enumerate(("lstm_actor", "lstm_critic")):
            arrays |= self._lstm(f"memory.{number}", name)
        return arrays | _named("actors.0", actor) | _named("critic", critic)

    def actor(self, target: str = "") -> Arrays:
        """A replay learner's."""
        weights, head = self.weights, actor_layers(self.weights, target)
        owner = next(x for x in ("actor", "q_net", "quantile_net") if _has(weights, x))
        arrays = self._encoder(f"{owner}{target}.features_extractor")
        if owner == "quantile_net":
            order = np.arange(len(head[-1][1])).reshape(-1, self.actions.choices).T.ravel()
            head[-1] = head[-1][0][order], head[-1][1][order]
        if log_std := layers(weights, "actor.log_std"):
            weight, bias = map(np.concatenate, zip(head[-1], log_std[0], strict=True))
            head[-1] = weight, bias
        if "actor.log_std" in weights:
            arrays["exploration.log_std"] = weights["actor.log_std"].T
        return arrays | self._head("networks.0", head)

    def critics(self, target: str = "") -> Arrays:
        owner = f"critic{target}.features_extractor"
        arrays = self._encoder(owner if _has(self.weights, owner) else "actor.features_extractor")
        for number, head in enumerate(critic_layers(self.weights, target)):
            arrays |= self._head(f"networks.{number}", head)
        return arrays

    def _encoder(self, owner: str) -> Arrays:
        arrays = {}
        for leaf in (leaf for leaf in self.leaves if leaf.key != VECTOR):
            prefix = f"{owner}.extractors.{leaf.path[0]}" if leaf.path else owner
            if not _has(self.weights, prefix):
                raise ValueError(f"it reads the image {leaf.name} without a CNN, as Rollick cannot")
            for theirs, ours in _CNN.items():
                for part in ("weight", "bias"):
                    array = self.weights[f"{prefix}.{theirs}.{part}"]
                    arrays[f"encoder.images.{leaf.key}.{ours}.{part}"] = array
        return arrays

    def _lstm(self, ours: str, theirs: str) -> Arrays:
        arrays: Arrays = {}
        for layer in range(sum(name.startswith(f"{theirs}.weight_hh") for name in self.weights)):
            incoming, recurrent, first, second = (
                self.weights[f"{theirs}.{part}_l{layer}"]
                for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            incoming = incoming if layer else self._ordered(incoming)
            arrays[f"{ours}.layers.{layer}.weight_ih_l0"] = np.column_stack(
                [incoming, first + second]
            )
            arrays[f"{ours}.layers.{layer}.weight_hh_l0"] = recurrent
        return arrays

    def _head(self, name: str, head: Layers) -> Arrays:
        (weight, bias), *rest = head
        return _named(name, [(self._ordered(weight), bias), *rest])

    def _ordered(self, weight: Array) -> Array:
        """With its columns for Rollick's features. Any after those, as for an action, stay."""
        view, places = self.preprocessor, []
        width = next((len(x) for k, x in self.weights.items() if k.endswith(".linear.0.bias")), 0)
        frames = np.arange(view.vector_size).reshape(view.frame_stack, -1)
        for leaf in self.leaves:
            if leaf.key == VECTOR:
                # Its stacked frames extend the last axis.
                own = frames[:, view.columns(leaf)]
                shape = leaf.shape if own.shape[1] == np.prod(leaf.shape) and leaf.shape else (-1,)
                places.append(np.concatenate(own.reshape(len(own), *shape), -1).ravel())
            else:
                start = view.vector_size + width * [*view.image_shapes].index(leaf.key)
                places.append(start + np.arange(width))
        order = np.concatenate(places).argsort()
        return np.hstack([weight[:, order], weight[:, len(order) :]])


def _has(weights: Arrays, module: str) -> bool:
    return any(name.startswith(f"{module}.") for name in weights)


def _named(name: str, head: Layers) -> Arrays:
    return {
        f"{name}.layers.{number}.{part}": array
        for number, layer in enumerate(head)
        for part, array in zip(("weight", "bias"), layer, strict=True)
    }
