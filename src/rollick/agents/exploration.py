"""Ways to explore that are not part of a policy's own distribution."""

import math

import numpy as np

from rollick.arrays import Array, Carry
from rollick.settings.base import Settings
from rollick.settings.replay import DQN, ActorCriticSettings

# Ornstein-Uhlenbeck noise's pull towards zero and its time step, as in Stable-Baselines3.
_PULL, _TIME_STEP = 0.15, 0.01


def epsilon(settings: DQN, progress: float) -> float:
    """The chance of a random action once the share `progress` of the run is done.

    The exponential and stretched forms are those of ngzhili/Two-Wheel-Robot-DeepRL.
    """
    fraction = settings.exploration_fraction
    done = progress / fraction if progress < fraction else 1.0

    def stretched(share: float) -> float:
        # cosh would overflow past exp(6.5), and its inverse is 0 long before that.
        inner = math.exp(min((settings.stretched_a - share) / settings.stretched_b, 6.0))
        return 1.1 - 1 / math.cosh(inner) - settings.stretched_c * share

    if settings.exploration_schedule == "stretched":
        left = (stretched(done) - stretched(1)) / (stretched(0) - stretched(1))
    else:
        left = 1 - (done if settings.exploration_schedule == "linear" else done**2)
    final = settings.exploration_final_eps
    return final + (settings.exploration_initial_eps - final) * left


def action_noise(
    settings: ActorCriticSettings,
    previous: Array,
    first: Array,
    progress: float,
    random: np.random.Generator,
) -> Array:
    """The noise after `previous` [envs, components]. It starts anew with each episode."""
    spread, scores = settings.noise_std, random.standard_normal(previous.shape)
    if settings.noise_type == "ornstein-uhlenbeck":
        kept = previous * (1 - _PULL * _TIME_STEP) * ~first[:, None]
        return kept + spread * math.sqrt(_TIME_STEP) * scores
    if settings.noise_type == "linear-normal":
        spread += (settings.noise_std_final - spread) * min(progress, 1.0)
    return spread * scores


def held_noise(
    settings: Settings,
    shape: tuple[int, ...],
    carry: Carry,
    first: Array,
    random: np.random.Generator | None,
) -> tuple[Array, Carry]:
    """gSDE's noise [envs, *shape] for this step, and the carry that holds it for the next ones."""
    if random is None:
        return np.zeros((len(first), *shape), np.float32), carry
    period = settings.sde_sample_freq if settings.sde_sample_freq > 0 else settings.sde_period()
    if "noise" in carry:
        noise, ages = carry["noise"], carry["noise_age"] + 1
        is_due = first if period is None else ages % period == 0
    else:
        noise, ages = np.empty((len(first), *shape), np.float32), np.zeros(len(first), np.int64)
        is_due = np.ones(len(first), bool)
    if is_due.any():
        noise = noise.copy()
        noise[is_due] = random.standard_normal((is_due.sum(), *shape), np.float32)
    return noise, {**carry, "noise": noise, "noise_age": ages}
