"""Every ordinary space trains, saves, loads and acts."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import rollick
from rollick.arrays import VECTOR
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout

from helpers import assert_same_run, table, train, weights
from probes import Counter, Sampler, assert_member


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([spaces.Discrete(3), spaces.Dict(deep=spaces.Box(-1, 1, (2, 3)))])),
        ("a", spaces.MultiBinary(2)),
    ]
)
VECTORS = [
    spaces.Box(-1, 1, (), np.float32),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-1, 1, (3,), np.float16),
    spaces.Box(-5, 5, (3,), np.int32),
    spaces.Box(0, 1, (2,), bool),
    image(16),
    spaces.Discrete(4, start=10),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, -1], [0, 7]]),
    spaces.MultiBinary([2, 2]),
    NESTED,
]
IMAGES = [
    image(40, 40, 3),
    image(3, 16, 20),
    image(2, 2, 1),
    image(9, 9),
    image(2, 12, 12, 3),
    spaces.Dict(left=image(7, 7, 3), right=image(1, 8, 8), speed=spaces.Box(-1, 1, (2,))),
]
ACTIONS = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(1),
    spaces.Discrete(3, start=1, dtype=np.int8),
    spaces.MultiDiscrete([[2, 3], [1, 5]], np.int32, start=[[1, -1], [0, 7]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-0.1, 0.1, ()),
    spaces.Box(-0.1, 0.3, (2, 2), np.float64),
    spaces.Box(-0.1, 0.3, (2,), np.float16),
    spaces.Box(0, 3, (2,), np.uint8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(-np.inf, np.inf, (2,)),
    spaces.Box(np.float32([0.5, -np.inf]), np.float32([0.5, 0])),
]


def check_predictions(run, env):
    policy = rollick.load(run.path)
    assert (policy.observation_space, policy.action_space) == (
        env.observation_space,
        env.action_space,
    )
    for deterministic in (True, False):
        action, state = policy.predict(env.observation_space.sample(), deterministic=deterministic)
        assert_member(action, env.action_space)
        assert_member(policy.predict(env.observation_space.sample(), state)[0], env.action_space)
    actions, _ = policy.predict(batch_space(env.observation_space, 3).sample())
    assert actions.shape == (3, *env.action_space.shape)


@pytest.mark.parametrize("space", VECTORS + IMAGES, ids=lambda space: str(space)[:50])
@pytest.mark.parametrize("frame_stack", [1, 3])
def test_observation_spaces(space, frame_stack):
    def make():
        return Sampler(copy.deepcopy(space))

    options = {"n_envs": 2, "frame_stack": frame_stack, "normalize": frame_stack > 1}
    straight, halves = train("ppo", make, 70, **options), train("ppo", make, 42, **options)
    assert straight.backend == "kernels"
    assert_same_run(straight.path, rollick.resume(halves.path, 70, env=make).path)
    check_predictions(straight, make())


@pytest.mark.parametrize("space", ACTIONS, ids=lambda space: str(space)[:50])
def test_action_spaces(space, algo, backend):
    def make():
        return Sampler(spaces.Discrete(4, start=10), space)

    run = train(algo, make, 70, n_envs=2, backend=backend, eval_freq=50)
    assert table(run.path, "metrics")
    check_predictions(run, make())


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_vector_env_with_nested_spaces(mode):
    def make():
        return Sampler(copy.deepcopy(NESTED), ACTIONS[3])

    envs = gymnasium.vector.SyncVectorEnv([make, make], autoreset_mode=mode)
    check_predictions(train("a2c", envs, 40), make())


def test_images_stay_uint8_with_channels_last():
    picture = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    packed = ObservationLayout(image(2, 3, 4)).pack(picture)
    assert packed["image0"].dtype == np.uint8
    np.testing.assert_array_equal(packed["image0"][0], picture.transpose(1, 2, 0))
    assert packed[VECTOR].shape == (1, 0)


@pytest.mark.learning
def test_a_cnn_learns_which_side_is_bright():
    class Lamp(Counter):
        observation_space = image(8, 8, 1)

        def observe(self):
            self.side = int(self.np_random.integers(2))
            return np.kron(np.eye(2)[[self.side]], np.full((8, 4), 255)).astype(np.uint8)[..., None]

        def step(self, action):
            reward = float(action == self.side)
            return self.observe(), reward, True, False, {}

    run = train("ppo", Lamp, 1000, n_envs=4, learning_rate=1e-3)
    assert rollick.evaluate(rollick.load(run.path), Lamp, 20).mean_return == 1


def test_box_actions_are_clipped_and_whole_ones_rounded():
    actions = np.float32([[-300, 1.4, 1.6, 300]])
    assert ActionLayout(spaces.Box(0, 255, (4,), np.uint8)).to_env(actions).tolist() == [
        [0, 1, 2, 255]
    ]
    bounded = ActionLayout(spaces.Box(-0.1, 0.1, (4,), np.float64))
    assert bounded.to_env(actions).tolist() == [[-0.1, 0.1, 0.1, 0.1]]


def test_an_environment_that_changes_its_action_in_place_does_no_harm():
    class Vandal(gymnasium.Wrapper):
        def step(self, action):
            result = super().step(action.copy())
            action[:] = 0
            return result

    runs = [train("ppo", "Pendulum-v1", env_wrapper=wrapper) for wrapper in (None, Vandal)]
    np.testing.assert_array_equal(weights(runs[0].path), weights(runs[1].path))


def test_an_observation_outside_a_discrete_space_is_named():
    class Overrun(Counter):
        observation_space = spaces.Dict(room=spaces.Discrete(2, start=10))

        def observe(self):
            return {"room": 10 + self.count}

    with pytest.raises(
        rollick.TrainingError, match=r"observation\['room'\] is 12, outside Discrete"
    ):
        train("ppo", Overrun)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation_space": spaces.Dict(mission=spaces.Text(5))}, r"\['mission'\] is a Text"),
        ({"action_space": spaces.Tuple([spaces.Text(2)])}, r"action\[0\] space is a Text"),
    ],
)
def test_other_spaces_are_refused_with_the_remedy(arguments, message, tmp_path):
    with pytest.raises(rollick.InputError, match=f"{message}.*[wW]rapper"):
        train("ppo", lambda: Sampler(**arguments))
    assert not list(tmp_path.iterdir())


class Encoder(torch.nn.Module):
    """For Dict(camera, joints, mode), with layers that behave differently while learning."""

    def __init__(self, space, features=5):
        super().__init__()
        self.shapes = {key: part.shape for key, part in space.items()}
        size = sum(int(np.prod(shape)) for shape in self.shapes.values())
        self.register_buffer("mask", torch.tensor(-np.inf))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(size, features), torch.nn.BatchNorm1d(features), torch.nn.Dropout(0.3)
        )

    def forward(self, observations):
        assert {key: part.shape[1:] for key, part in observations.items()} == self.shapes
        assert 0 <= observations["camera"].min() <= observations["camera"].max() <= 1
        return self.layers(
            torch.cat([part.view(len(part), -1) for part in observations.values()], 1)
        )


def robot():
    joints = spaces.Box(-1, 1, (2, 3))
    return Sampler(spaces.Dict(camera=image(8, 9, 3), joints=joints, mode=spaces.Discrete(4)))


def test_a_users_encoder_trains_resumes_exactly_and_loads():
    options = {"features_extractor_class": Encoder, "features_extractor_kwargs": {"features": 7}}
    straight, halves = (train("ppo", robot, steps, frame_stack=2, **options) for steps in (80, 41))
    assert_same_run(straight.path, rollick.resume(halves.path, 80, env=robot).path)
    encoder = rollick.load(straight.path).actor.network.encoder
    assert encoder.module.shapes == {"camera": (6, 8, 9), "joints": (2, 6), "mode": (8,)}
    assert encoder.size == 7
    untrained = rollick.load(train("ppo", robot, 0, frame_stack=2, **options).path).actor.network
    assert not encoder.module.layers[0].weight.equal(untrained.encoder.module.layers[0].weight)


def test_an_encoder_without_a_name_has_to_be_passed_to_load():
    def flatten(space):
        return torch.nn.Flatten()

    run = train("ppo", "CartPole-v1", features_extractor_class=flatten)
    with pytest.raises(rollick.InputError, match="Pass features_extractor_class= again"):
        rollick.load(run.path)
    assert rollick.load(run.path, features_extractor_class=flatten).predict(np.zeros(4))[0] in (
        0,
        1,
    )


def test_a_broken_encoder_is_refused_before_training(tmp_path):
    with pytest.raises(rollick.InputError, match=r"features_extractor_class.*2 observations gave"):
        train("ppo", "CartPole-v1", features_extractor_class=lambda space: torch.nn.Flatten(0))
    assert not list(tmp_path.iterdir())
