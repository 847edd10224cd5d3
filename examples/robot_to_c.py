"""From one simulator to another, through C. docs/robot_to_c.md explains it.

python examples/robot_to_c.py

It trains the desk robot in PyBullet, exports the policy, compiles it, and lets that code drive the
robot in MuJoCo from its onboard sensors. It needs the robot and mujoco extras, and a C compiler.
"""

import argparse
import ctypes
import statistics
import subprocess
from pathlib import Path

import gymnasium
import numpy as np

import rollick

TASK = "rollick/TwoWheelFollow-v0"
RANDOMISED = {
    "action_delay": [0, 2],
    "motor_lag": [0.0, 0.012],
    "motor_stiffness": [0.05, 0.15],
    "max_torque": [0.32, 0.8],
    "sensor_bias": [-0.03, 0.03],
    "mass_spread": 0.2,
    "friction_spread": 0.3,
    "push_force": 8,
}
TRAININGS = {"randomised": RANDOMISED, "ideal": {}}
UNSEEN = {
    "simulator": "mujoco",
    "sensors": "onboard",
    "action_delay": 1,
    "push_force": 5,
    "sensor_bias": [-0.02, 0.02],
    # These motors are slower, softer and weaker than any in training.
    "motor_lag": 0.015,
    "motor_stiffness": 0.04,
    "max_torque": 0.3,
}


def train(conditions, seed, **settings):
    return rollick.train(
        "ppo",
        TASK,
        env_kwargs={"sensors": "both", **conditions},
        critic_only=["state"],
        memory="mingru",
        previous_action={"reward": False},
        seed=seed,
        **settings,
    )


class CompiledPolicy:
    """What a microcontroller's main loop would do."""

    def __init__(self, source, interface):
        library = source.with_suffix(".so").absolute()
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        self.act = ctypes.CDLL(library).policy_act
        self.act.argtypes = [np.ctypeslib.ndpointer(np.float32)] * 3
        parts = [each for name, each in interface["inputs"].items() if name.startswith("state.")]
        self.state = np.zeros(sum(int(np.prod(each["shape"])) for each in parts), np.float32)

    def reset(self):
        self.state[:] = 0

    def __call__(self, readings):
        self.act(readings, self.state, choices := np.empty(2, np.float32))
        return choices.astype(int)


def drive(policy, episodes):
    """The last `info` of each episode."""
    with gymnasium.make(TASK, action_mode="per_wheel", **UNSEEN) as robot:
        for seed in range(10**6, 10**6 + episodes):
            (readings, _), ended = robot.reset(seed=seed), [False]
            policy.reset()
            while not any(ended):
                readings, _, *ended, info = robot.step(policy(readings))
            yield info


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--only", choices=TRAININGS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else TRAININGS:
        run = train(TRAININGS[name], arguments.seed, n_timesteps=arguments.steps, eval_freq=-1)
        interface = rollick.export(run.path, source := Path(run.path, "policy.c"))
        endings = [*drive(CompiledPolicy(source, interface), arguments.episodes)]
        up = [each for each in endings if each["failure"] in ("", "strayed")]
        print(
            f"{name.title()}: of {len(endings)} episodes it stays up in {len(up)}, and succeeds "
            f"in {sum(each['is_success'] for each in up)}, with {interface['flash_bytes']:,} bytes."
        )
        if up:
            speed, turn = (statistics.fmean(x[f"{k}_error"] for x in up) for k in ("speed", "turn"))
            print(f"  Its mean errors are then {speed:.3f} m/s and {turn:.3f} rad/s.")


if __name__ == "__main__":
    main()
