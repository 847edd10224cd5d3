"""CrossQ: Bhatt et al., arXiv 1902.05605.

SAC without target networks. (s, a) and (s', a') pass through the critics as one batch, so that
batch normalisation sees the replay's actions and the policy's together, and neither is an outlier.
"""

import torch
from torch import Tensor

from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.sac import SAC, SoftActor, soft_target
from rollick.nets.batch_renorm import BatchRenorm
from rollick.nets.distributions import squashed_normal
from rollick.nets.heads import Heads
from rollick.nets.train_state import TrainState
from rollick.recording.recorder import Tensors
from rollick.settings import replay

_CRITIC_HIDDEN = [1024, 1024]


def renormalized(network: Heads, settings: replay.CrossQ) -> Heads:
    options = settings.batch_norm_momentum, settings.batch_norm_eps, settings.renorm_warmup_steps
    for head in network.heads if settings.batch_norm else ():
        head.normalize_inputs(lambda size: BatchRenorm(size, *options))
    return network


class RenormalizedActor(SoftActor):
    def build(self) -> Heads:
        return renormalized(super().build(), self.settings)


class CrossQ(SAC):
    Settings = replay.CrossQ
    Actor = RenormalizedActor
    _always_pads = True

    def _build_critics(self, widths: list[int]) -> TrainState[Heads]:
        hidden = getattr(self.settings.net_arch, "qf", _CRITIC_HIDDEN)
        network = self._critic_network(hidden, widths, self.actor.action_size)
        return self._train_critic("critics", renormalized(network, self.settings), has_target=False)

    def update_critics(self, batch: ReplayBatch, alpha: Tensor) -> Tensors:
        """A network's running statistics move only in the pass that it learns from."""
        policy, critics = self.policy.network, self.critics.network
        with torch.no_grad():
            normal = self.actor.normal(policy.eval()(batch.next_observations))
            next_actions, log_probs = squashed_normal(*normal, batch.noise[0])
        features = [critics.features(x)[-1] for x in (batch.observations, batch.next_observations)]
        actions = torch.cat([batch.actions, next_actions])
        q, next_q = critics.outputs(torch.cat(features), actions).chunk(2)
        policy.train(not self.holds_actor)
        critics.eval()
        target_q = soft_target(batch, self.pool_for_target(next_q.detach()), log_probs, alpha)
        return self._regress(batch, q, target_q)
