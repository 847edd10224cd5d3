"""PPO with another loss: Simple Policy Optimization (Xie et al., arXiv 2401.16025).

Clipping leaves a ratio that has strayed with no gradient at all. A quadratic penalty pulls it back.

    python examples/simple_policy_optimization.py
    cd examples; rollick train --algo simple_policy_optimization:SPO --env CartPole-v1
"""

from pydantic import PositiveFloat

import rollick
from rollick.agents import PPO


class SPO(PPO):
    class Settings(PPO.Settings):
        penalty: PositiveFloat = 1.0
        """The weight of the penalty. At 1, the best ratio is 1 plus or minus clip_range."""

    def policy_loss(self, batch, log_probs):
        """-r A + penalty |A| (r - 1)^2 / (2 epsilon), where r = pi(a | s) / old pi(a | s)."""
        ratios = (log_probs - batch.old_log_probs).exp()
        # A clip_range that decays ends at 0.
        epsilon = self.scheduled.clip_range.clamp(min=1e-3)
        strain = batch.advantages.abs() * (ratios - 1).square() / (2 * epsilon)
        return batch.mean(self.settings.penalty * strain - ratios * batch.advantages)


if __name__ == "__main__":
    print(rollick.train(SPO, "CartPole-v1", seed=0).evaluation)
