"""Ways to explore that are not part of a policy's own distribution."""

import math

from rollick.settings.replay import DQN, ActorCriticSettings

# Ornstein-Uhlenbeck noise's pull towards zero and its time step, as in Stable-Baselines3.
_PULL, _TIME_STEP = 0.15, 0.01


def epsilon(settings: DQN, progress: float) -> float:
    """The probability of a random action once the share `progress` of the run is done.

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


def action_noise(settings: ActorCriticSettings, progress: float) -> tuple[float, float]:
    """The persistence and the standard deviation that `add_action_noise` takes."""
    std = float(settings.noise_std)
    if settings.noise_type == "ornstein-uhlenbeck":
        return 1 - _PULL * _TIME_STEP, std * math.sqrt(_TIME_STEP)
    if settings.noise_type == "linear-normal":
        std += (settings.noise_std_final - std) * min(progress, 1.0)
    return 0.0, std
