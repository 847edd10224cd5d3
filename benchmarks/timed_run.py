"""Time one job in a fresh process, on the Rollick that `PYTHONPATH` names. `regression.py` runs it.

Takes the job as JSON, and the file to write the figures to. It must work on the release too, so it
keeps to the public interface.
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from numba.core import event

import rollick


class Screens(gymnasium.Env):
    """Images of Atari's size that cost nothing to make, so that the time is the CNN's."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._screens = self.np_random.integers(256, size=(7, 84, 84, 4), dtype=np.uint8)
        self._steps = 0
        return self._screens[0], {}

    def step(self, action):
        reward = float(action == self._steps % 7)
        self._steps += 1
        return self._screens[self._steps % 7], reward, self._steps == 100, False, {}


class Marks(rollick.Callback):
    """The time and the step count after each update, or each round of pretraining."""

    def __init__(self, steps_per_round: int | None) -> None:
        self.marks: list[tuple[float, int]] = []
        self._steps_per_round = steps_per_round

    def on_update(self, training, metrics):
        self.marks.append((time.time(), training.timesteps))

    def on_evaluation(self, training, evaluation):
        self.marks.append((time.time(), (len(self.marks) + 1) * self._steps_per_round))


def main() -> None:
    job, output = json.loads(sys.argv[1]), Path(sys.argv[2])
    settings = {"preset": "none", "eval_freq": -1, "verbose": 0, "device": "cpu", "seed": 0}
    settings |= job["settings"]
    if pretrain := settings.get("pretrain"):
        data = rollick.collect(None, job["env"], 2000, "data.npz", at_random=True)
        settings["pretrain_buffer"] = data.path
    callback = Marks(pretrain and pretrain["n_steps"])
    env = Screens if job["env"] == "Screens" else job["env"]
    # Numba raises this event only for what its cache does not hold.
    timer = event.TimingListener()
    with event.install_listener("numba:compile", timer):
        run = rollick.train(
            job["algo"], env, n_timesteps=job["steps"], callback=callback, **settings
        )

    steady = [mark for mark in callback.marks if mark[1] >= job["warm_up_steps"]]
    (start, first), (end, last) = steady[0], steady[-1]
    speed = (last - first) / (end - start)
    figures = {
        "speed": speed,
        # What the first steps took beyond their steady cost counts as start-up too.
        "ready_at": start - first / speed,
        "compile_seconds": timer.duration if timer.done else 0.0,
        "backend": run.backend,
    }
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
