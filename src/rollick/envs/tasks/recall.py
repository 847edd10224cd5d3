"""The smallest task that needs a memory, after the proof-of-concept one of Pleines et al."""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.arrays import Array

_STEPS_WITH_SIGNS = 2
_FARTHEST_START = 0.4
_STEP_COST = 0.1
_ROUNDING = 1e-9


class Recall(gymnasium.Env[Array, Any]):
    """Walk along a line from -1 to 1, to the end that was marked good at the start.

    The observation is the left end's sign, the position and the right end's sign. The signs read 0
    from the third step on. With `freeze`, the first two steps do not move and are free. With
    `glob`, the start is any grid point between the ends. Action 0 goes left, and 1 goes right.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 4}  # type: ignore[misc]

    def __init__(
        self,
        step_size: float = 0.2,
        glob: bool = False,
        freeze: bool = True,
        render_mode: str | None = None,
    ) -> None:
        if not 0 < step_size <= 1:
            raise ValueError(f"step_size is {step_size}, but it must be above 0 and at most 1")
        self.observation_space = spaces.Box(-1, 1, (3,))
        self.action_space = spaces.Discrete(2)
        self.render_mode = render_mode
        self._step_size, self._freezes = step_size, freeze
        # Places count in whole steps, so that rounding cannot move an end.
        self._end = math.ceil(1 / step_size - _ROUNDING)
        near = math.floor(_FARTHEST_START / step_size + _ROUNDING)
        self._farthest_start = self._end - 1 if glob else near
        self._prize = 1 + _STEP_COST * (math.floor(1 / step_size + _ROUNDING) + 1)
        self._place = self._steps = self._good_side = 0

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = int(self.np_random.integers(-self._farthest_start, self._farthest_start + 1))
        self._good_side, self._steps = 2 * int(self.np_random.integers(2)) - 1, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        if self._freezes and self._steps <= _STEPS_WITH_SIGNS:
            return self._observe(), 0.0, False, False, {"is_success": False}
        self._place += 1 if action == 1 else -1
        is_over, is_good = abs(self._place) >= self._end, self._place * self._good_side > 0
        reward = (self._prize if is_good else -self._prize) if is_over else -_STEP_COST
        return self._observe(), reward, is_over, False, {"is_success": is_over and is_good}

    def render(self) -> Any:
        """The walker in white, and the ends in green and red for as long as their signs show."""
        left, _, right = self._observe().tolist()
        cells = np.full((2 * self._end + 1, 3), 40, np.uint8)
        colours = {1.0: (60, 180, 90), -1.0: (210, 60, 60), 0.0: (110, 110, 110)}
        cells[0], cells[-1], cells[self._place + self._end] = colours[left], colours[right], 255
        return cells[None].repeat(32, axis=0).repeat(32, axis=1)

    def _observe(self) -> Array:
        sign = self._good_side if self._steps <= _STEPS_WITH_SIGNS else 0
        position = min(max(self._place * self._step_size, -1), 1)
        return np.array([-sign, position, sign], np.float32)
