"""Parts of an observation that only a critic sees, and grids."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.arrays import VECTOR

from helpers import assembled, gather, table, train
from probes import Counter, Noise

SEEN, PUSH = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))
PIXELS = spaces.Box(0, 255, (8, 8, 1), np.uint8)
SPLIT = spaces.Dict(camera=PIXELS, map=PIXELS, mode=spaces.Discrete(3), seen=SEEN, state=SEEN)
HIDDEN = ["map", "mode", "state"]
NARROW = {"features_extractor_kwargs": {"features_dim": 8}}


class Encoder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        assert list(space) == ["camera", "seen"]

    def forward(self, given):
        return torch.cat([given["camera"].flatten(1), given["seen"]], 1)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", NARROW | {"frame_stack": 2, "normalize": True}),
        ("ppo", NARROW | {"memory": {"kind": "gru", "shared": True}}),
        ("a2c", {"features_extractor_class": Encoder}),
        ("sac", NARROW),
        ("td3", NARROW),
    ],
)
def test_the_actor_never_sees_critic_only_keys(algo, settings):
    run = train(algo, lambda: Noise(SPLIT, PUSH), 32, critic_only=HIDDEN, **settings)
    policy, states = rollick.load(run.path), [None] * 3
    for _ in range(3):
        whole, other = SPLIT.sample(), SPLIT.sample()
        bare = {key: whole[key] for key in ("camera", "seen")}
        views = whole, other | bare, bare
        actions, states = zip(*map(policy.predict, views, states), strict=True)
        assert actions[0] == actions[1] == actions[2]
    assert policy.predict(bare | {"seen": -bare["seen"]}, states[0])[0] != actions[0]
    assert policy.predict([bare, bare])[0].shape == (2, 1)


def test_a_policy_plays_where_the_critics_keys_do_not_exist():
    def real():
        return Noise(spaces.Dict(seen=SEEN), PUSH)

    space = spaces.Dict(map=PIXELS, seen=SEEN, state=SEEN)
    options = {"critic_only": ["map", "state"], "eval_env": real, "eval_freq": 16, "frame_stack": 2}
    run = train("ppo", lambda: Noise(space, PUSH), 16, **options, **NARROW)
    policy = rollick.load(run.path)
    assert run.evaluation.mean_length == rollick.evaluate(policy, real, 2).mean_length == 14
    _, state = policy.predict({"seen": [0, 0]})
    assert policy.inspect(space.sample(), state).value is None
    _, state = policy.predict(space.sample(), state)
    assert policy.inspect(space.sample(), state).value is not None


class Hidden(Counter):
    """Two steps. The second pays a number that only `state` shows."""

    observation_space = spaces.Dict(seen=PUSH, state=PUSH)
    action_space = PUSH

    def __init__(self):
        super().__init__(2)

    def observe(self):
        if not self.count:
            self.prize = self.np_random.choice([-1.0, 1.0])
        return {"seen": np.float32([self.count]), "state": np.float32([self.prize])}

    def step(self, action):
        observation, _, is_over, *rest = super().step(action)
        return observation, self.prize * is_over, is_over, *rest


@pytest.mark.learning
@pytest.mark.parametrize("memory", [None, {"kind": "gru", "dim": 8}])
def test_a_privileged_critic_learns_what_the_actor_cannot_know(memory, backend):
    options = {"gamma": 0.5, "learning_rate": "lin_1e-2", "n_envs": 4, "n_epochs": 4}
    run = train("ppo", Hidden, 2000, critic_only="state", memory=memory, backend=backend, **options)
    policy = rollick.load(run.path)
    values = [policy.inspect({"seen": [0], "state": [prize]}).value for prize in (-1, 1)]
    assert values == pytest.approx([-0.5, 0.5], abs=0.1)
    assert policy.inspect({"seen": [0]}).value is None


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "memory"), [("sac", None), ("td3", None), ("sac", {"kind": "gru", "dim": 8})]
)
def test_so_does_that_of_a_replay_learner(algo, memory):
    run = train(algo, Hidden, 500, critic_only="state", memory=memory, learning_rate=1e-2, gamma=0)
    # Without the state, each of two critics would have a mean squared error of 0.5.
    assert float(table(run.path, "metrics")[-1]["critic_loss"]) < 0.1


@pytest.mark.parametrize(
    ("algo", "observations", "settings", "message"),
    [
        ("ppo", SPLIT, {"critic_only": "stat"}, "no key 'stat'. Did you mean state"),
        ("ppo", SEEN, {"critic_only": "state"}, "no key 'state'. Its space is Box"),
        ("ppo", SPLIT, {"critic_only": list(SPLIT)}, "names every key"),
        ("reinforce", SPLIT, {"critic_only": "state", "baseline": False}, "needs a critic"),
        ("dqn", SPLIT, {"critic_only": "state"}, "critic_only has no meaning for dqn"),
        ("ppo", SPLIT, {"grid_cnn": True}, "has no grid"),
    ],
)
def test_groups_that_cannot_be_are_refused(algo, observations, settings, message):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, lambda: Noise(observations, spaces.Discrete(2)), **settings)


def one_hot(cells):
    return np.concatenate([np.eye(size)[cells[..., k]] for k, size in enumerate([2, 3])], -1)


@pytest.mark.parametrize(
    ("grid", "as_image"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), lambda cells: cells),
        (spaces.Box(-1, 1, (2, 6, 7)), lambda cells: np.moveaxis(cells, 0, -1)),
        (spaces.Box(0, 1, (4, 4, 6)), lambda cells: cells),
        (spaces.Box(0, 1, (7, 4, 4)), lambda cells: np.moveaxis(cells, 0, -1)),
        (spaces.MultiBinary((3, 5)), lambda cells: cells[..., None]),
        (spaces.MultiDiscrete(np.tile([2, 3], (4, 5, 1))), one_hot),
    ],
)
def test_a_grid_reaches_its_cnn_with_its_cells_in_place(grid, as_image):
    space = spaces.Dict(before=spaces.Discrete(3), grid=grid, later=SEEN)
    with assembled("ppo", lambda: Noise(space, PUSH), grid_cnn=True, frame_stack=2) as loop:
        steps = gather(loop, 2)
    encoder, leaf, seen = (
        loop.policy.actor.network.encoder,
        loop.policy.preprocessor.layout.leaves[1],
        [],
    )
    encoder.grids[0].register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    features = encoder({VECTOR: torch.tensor(steps[1].inputs[VECTOR])})
    frames = [as_image(leaf.restore(step.observations)[0]) for step in steps]
    np.testing.assert_array_equal(seen[0][0], np.concatenate(frames, -1))
    assert features.shape == (1, 2 * (3 + 2) + 128)


class Shapes(Counter):
    """One step: a bar lies anywhere on a grid, across or down, and the action should say which."""

    observation_space = spaces.Box(0, 1, (6, 6, 1), bool)

    def __init__(self):
        super().__init__(1)

    def observe(self):
        grid, (row, column) = np.zeros((6, 6, 1), bool), self.np_random.integers(5, size=2)
        self.is_down = int(self.np_random.integers(2))
        grid[row, column] = grid[row + self.is_down, column + 1 - self.is_down] = True
        return grid

    def step(self, action):
        is_right = bool(action == self.is_down)
        return self.observe(), float(is_right), True, False, {"is_success": is_right}


@pytest.mark.learning
def test_a_cnn_learns_from_a_grid_of_booleans(backend):
    options = {"train_freq": 2, "learning_rate": "lin_5e-3", "batch_size": 32, "backend": backend}
    run = train("dqn", Shapes, 1500, grid_cnn=True, eval_freq=1500, eval_episodes=40, **options)
    assert run.evaluation.success_rate >= 0.95
