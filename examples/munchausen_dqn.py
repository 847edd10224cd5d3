"""A new Q-learner: Munchausen DQN (Vieillard et al., arXiv 2007.14430).

python examples/munchausen_dqn.py
"""

import torch
from gymnasium import spaces
from pydantic import Field, PositiveFloat
from torch.nn import functional

import rollick
from rollick.agents import mask_actions


class Munchausen(rollick.OffPolicy):
    uses_action_masks = True

    class Settings(rollick.OffPolicy.Settings):
        temperature: PositiveFloat = 0.03
        """Of the policy, which is the softmax of Q / temperature."""
        alpha: float = Field(default=0.9, ge=0, le=1)
        """The weight of the taken action's log-probability in its reward."""

    class Actor(rollick.OffPolicy.Actor):
        action_spaces = (spaces.Discrete,)

        def build(self):
            self.noise_shape = (self.action_size,)
            return self.heads([128, 128], [self.action_size])

        def sample(self, q, noise):
            """Gumbel noise draws from the softmax, and zero noise takes the best action."""
            return (q + self.settings.temperature * noise).argmax(1, keepdim=True)

    def build(self):
        self.q = self.train_actor(has_target=True)

    def gradient_step(self, batch):
        """target = R + alpha clip(t log pi(a | s), -1, 0) + gamma t logsumexp(Q(s') / t)"""
        t, actions = self.settings.temperature, batch.actions.long()
        with torch.no_grad():
            q = mask_actions(self.q.target(batch.observations), batch.action_masks)
            next_q = mask_actions(self.q.target(batch.next_observations), batch.next_action_masks)
            log_probs = (q / t).log_softmax(1).gather(1, actions)
            bonus = self.settings.alpha * (t * log_probs).clamp(-1, 0)
            next_value = t * (next_q / t).logsumexp(1, keepdim=True)
            target_q = batch.returns + bonus + batch.discounts * next_value
        q = self.q.network(batch.observations).gather(1, actions)
        loss = batch.mean(batch.weights * functional.huber_loss(q, target_q, reduction="none"))
        self.minimize(self.q, loss)
        self.q.polyak_update(self.settings.tau)
        return {"loss": loss, "mean_value": batch.mean(q), "td_errors": q - target_q}


if __name__ == "__main__":
    settings = {"n_timesteps": 50_000, "n_steps": 3, "batch_size": 64, "learning_rate": "lin_1e-3"}
    print(rollick.train(Munchausen, "CartPole-v1", seed=0, **settings).evaluation)
