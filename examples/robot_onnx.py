"""Balance the robot with an exported policy. Nothing but onnxruntime chooses the actions.

rollick train --algo sac --env rollick/TwoWheelBalance-v0
rollick export --algo sac --env rollick/TwoWheelBalance-v0 -o policy.onnx
python examples/robot_onnx.py policy.onnx
"""

import argparse

import gymnasium
import numpy as np
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file")
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--action-mode", default="continuous", help="as in training")
    parser.add_argument("--sensors", default="state", help="as in training")
    arguments = parser.parse_args()
    session = onnxruntime.InferenceSession(arguments.file)
    memory = [each for each in session.get_inputs() if each.name.startswith("state.")]
    robot = gymnasium.make(
        "rollick:rollick/TwoWheelBalance-v0",
        action_mode=arguments.action_mode,
        sensors=arguments.sensors,
    )
    for seed in range(arguments.episodes):
        # A policy with a memory or a frame stack starts each episode from zeros.
        state = {each.name: np.zeros([1, *each.shape[1:]], TYPES[each.type]) for each in memory}
        (observation, info), steps, is_over = robot.reset(seed=seed), 0, False
        while not is_over:
            action, *rest = session.run(None, {"obs": observation[None], **state})
            state = dict(zip(state, rest, strict=True))
            observation, _, is_over, _, info = robot.step(action[0])
            steps += 1
        print(f"{info['failure'] or 'still up'} after {steps} steps")


if __name__ == "__main__":
    main()
