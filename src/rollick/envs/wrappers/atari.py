"""The usual preparation of Atari games: Mnih et al., Nature 518, 2015."""

from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.wrappers.borrowing import call_with
from rollick.errors import InputError
from rollick.extras import import_extra
from rollick.settings.families import Atari

LIFE_LOST = "life_lost"
"""The key in a step's `info`."""
_SCREEN_WIDTH, _LOWEST_SCREEN = 160, 210


def shows_screens(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether this is an Atari game whose observations are still the console's own screens."""
    core, space = env.unwrapped, env.observation_space
    if not hasattr(core, "ale") or not isinstance(space, spaces.Box):
        return False
    return len(space.shape) > 1 and space == core.observation_space


def screen_space(settings: Atari) -> spaces.Box:
    return spaces.Box(0, 255, (settings.screen_size, settings.screen_size, 1), np.uint8)


def shrink(screen: Array, size: int) -> Array:
    """A grey or RGB screen as [size, size, 1]."""
    cv2 = import_extra("cv2", "atari")
    grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen
    return cv2.resize(grey, (size, size), interpolation=cv2.INTER_AREA)[..., None]


def from_screens(given: Any, size: int) -> Any:
    """Shrink one of the console's screens, or a batch of them. Anything else stays as it is."""
    screens = np.asarray(given)
    shape = screens.shape[:-1] if screens.shape[-1:] == (3,) else screens.shape
    is_screen = len(shape) in (2, 3) and shape[-2] >= _LOWEST_SCREEN and shape[-1] == _SCREEN_WIDTH
    if not is_screen or screens.dtype != np.uint8:
        return given
    if len(shape) == 2:
        return shrink(screens, size)
    return np.array([shrink(screen, size) for screen in screens])


class AtariScreens(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Skips, pools and shrinks frames, pixel for pixel as ale-py's vector environment does.

    It takes the place of the game's own frame skip. Wrappers inside it, such as a time limit, see
    one step for each of its steps.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], settings: Atari) -> None:
        super().__init__(env)
        if not shows_screens(env):
            raise InputError(
                "atari prepares an Atari game's own screens, and this environment does not show "
                "them. Set atari to false."
            )
        self._settings = settings
        self._game = cast(Any, env.unwrapped)
        meanings = self._game.get_action_meanings()
        self._fires_at_reset = "FIRE" in meanings and not settings.forced_fire
        self._fire: Any = None
        """The action that is forced on a game's first step, if one is."""
        if "FIRE" in meanings and settings.forced_fire:
            is_continuous = isinstance(self._game.action_space, spaces.Box)
            self._fire = (
                np.array([0, 0, 1], np.float32) if is_continuous else meanings.index("FIRE")
            )
        self._is_waiting = False
        self.observation_space = screen_space(settings)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        # The emulator has a generator of its own. Seeding it from ours lets an episode be replayed.
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        _, info = self.env.reset(seed=seed, options=options)
        ale, most = self._game.ale, self._settings.noop_max
        for action in [0] * self.np_random.integers(max(most, 1)) + [1] * self._fires_at_reset:
            ale.act(action)
            if ale.game_over():
                ale.reset_game()
        self._is_waiting = True
        return shrink(ale.getScreenGrayscale(), self._settings.screen_size), info

    def step(self, action: Any) -> Any:
        if self._is_waiting and self._fire is not None:
            action = self._fire
        return call_with(self._game, "_frameskip", 1, lambda: self._skip(action))

    def _skip(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        ale, skip = self._game.ale, self._settings.frame_skip
        lives = ale.lives()
        total = sum(self._game.step(action)[1] for _ in range(skip - 1))
        earlier = ale.getScreenGrayscale() if skip > 1 else 0
        _, reward, terminated, truncated, info = self.env.step(action)
        # Some games draw an object only on every other frame.
        screen = shrink(np.maximum(earlier, ale.getScreenGrayscale()), self._settings.screen_size)
        info[LIFE_LOST] = ale.lives() < lives
        self._is_waiting = info[LIFE_LOST] and self._settings.terminal_on_life_loss
        return screen, total + float(reward), terminated, truncated, info
