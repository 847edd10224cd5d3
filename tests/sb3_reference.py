"""Makes `sb3_reference.json`: what Stable-Baselines3 learns from given weights, data and noise.

Run it in the environment of `benchmarks/requirements-peers.txt`. The test needs only its result.
"""

import json
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

FILE = Path(__file__).with_suffix(".json")
STEPS, GRADIENT_STEPS = 12, 4
"""One update, in which every minibatch is all of the steps."""
SETTINGS = {
    "ppo": {
        "n_steps": STEPS,
        "n_epochs": GRADIENT_STEPS,
        "gae_lambda": 0.8,
        "clip_range": 0.1,
        "clip_range_vf": 0.1,
        "ent_coef": 0.05,
    },
    "sac": {
        "train_freq": STEPS,
        "gradient_steps": GRADIENT_STEPS,
        "learning_starts": 0,
        "ent_coef": "auto_0.5",
        "tau": 0.3,
    },
}
SHARED = {"batch_size": STEPS, "gamma": 0.9, "learning_rate": 0.02}
HIDDEN = [3]


def given(name, *shape):
    """Numbers that look random, and depend on no generator's version.

    They are small: where tanh nears 1, the 1e-6 in SB3's log(1 - tanh^2 + 1e-6) would show.
    """
    places = np.arange(1, 1 + np.prod(shape)) + sum(name.encode())
    return 0.6 * np.sin(places**2).reshape(shape).astype(np.float32)


ACTING_NOISE = given("acting", STEPS, 1, 2)
LEARNING_NOISE = given("learning", GRADIENT_STEPS, 2, STEPS, 2)
"""For each of SAC's steps: that of the next actions, and that of the actor's loss."""


class Scripted(gymnasium.Env):
    """Its first episode terminates, its second is truncated, and its third stays open."""

    observation_space, action_space = spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.observations, self.steps = iter(given("observations", 2 * STEPS, 3)), 0

    def reset(self, *, seed=None, options=None):
        return next(self.observations), {}

    def step(self, action):
        reward = float(given("rewards", STEPS)[self.steps] + action[0])
        self.steps += 1
        return next(self.observations), reward, self.steps == 4, self.steps == 9, {}


def layers(ours, *theirs):
    """Rollick's names of a head's weights, each with SB3's that lie end to end in it."""
    return {
        f"{ours}.layers.{number}.{kind}": [f"{name}.{kind}" for name in names.split()]
        for number, names in enumerate(theirs)
        for kind in ("weight", "bias")
    }


NAMES = {
    "ppo": layers("actor/actors.0", "mlp_extractor.policy_net.0", "action_net")
    | layers("actor/critic", "mlp_extractor.value_net.0", "value_net")
    | {"actor/distribution.log_std": ["log_std"]},
    "sac": layers("actor/networks.0", "actor.latent_pi.0", "actor.mu actor.log_std")
    | layers("critics/networks.0", "critic.qf0.0", "critic.qf0.2")
    | layers("critics/networks.1", "critic.qf1.0", "critic.qf1.2")
    | layers("target/networks.0", "critic_target.qf0.0", "critic_target.qf0.2")
    | layers("target/networks.1", "critic_target.qf1.0", "critic_target.qf1.2"),
}
METRICS = {
    "ppo": {
        "policy_loss": "policy_gradient_loss",
        **{name: name for name in ("value_loss", "clip_fraction", "explained_variance")},
    },
    "sac": {name: name for name in ("actor_loss", "critic_loss", "ent_coef")},
}


def learn(algo):
    import stable_baselines3

    options = SETTINGS[algo] | SHARED | {"policy_kwargs": {"net_arch": HIDDEN}, "device": "cpu"}
    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", Scripted(), **options)
    theirs = model.policy.state_dict()

    def joined(names):
        return torch.cat([theirs[name] for name in names])

    for ours, names in NAMES[algo].items():
        start = torch.tensor(given(ours, *joined(names).shape))
        for name, part in zip(names, start.chunk(len(names)), strict=True):
            theirs[name].copy_(part)
    if algo == "sac":
        model.replay_buffer.sample = lambda size, env: model.replay_buffer._get_samples(
            np.arange(size)
        )
    # SB3 draws the actor's noise before that of the next actions.
    noise = iter([*ACTING_NOISE, *LEARNING_NOISE[:, ::-1].reshape(-1, STEPS, 2)])

    def rsample(normal):
        return normal.loc + normal.scale * torch.tensor(next(noise))

    with mock.patch.object(torch.distributions.Normal, "rsample", rsample):
        model.learn(STEPS)
    logged = model.logger.name_to_value
    numbers = {ours: joined(names).flatten().tolist() for ours, names in NAMES[algo].items()}
    numbers |= {ours: [logged[f"train/{name}"]] for ours, name in METRICS[algo].items()}
    return {f"{algo}/{name}": [round(float(x), 6) for x in each] for name, each in numbers.items()}


if __name__ == "__main__":
    lines = (f'"{k}": {json.dumps(x)}' for algo in SETTINGS for k, x in learn(algo).items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
