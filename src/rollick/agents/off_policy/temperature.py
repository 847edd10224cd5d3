"""SAC's temperature alpha, which is tuned to hold the policy's entropy at a target."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import State
from rollick.nets.optimizer import Optimizer, optimizer_config
from rollick.nets.parameters import FlatParameters
from rollick.settings.replay import SAC


class Temperature:
    def __init__(self, settings: SAC, rate: Tensor, device: torch.device) -> None:
        start = settings.first_log_temperature()
        self.log_alpha = nn.Parameter(torch.tensor([start], device=device))
        self._is_learned = isinstance(settings.ent_coef, str)
        parameters = FlatParameters(nn.ParameterDict({"logarithm": self.log_alpha}))
        # Clipping and weight decay are meant for the networks.
        config = optimizer_config(settings, None)._replace(weight_decay=0.0)
        self.optimizer = Optimizer(parameters, config, rate)

    def alpha(self) -> Tensor:
        return self.log_alpha.detach()[0].exp()

    def learn(self, excess: Tensor) -> None:
        """A step on log(alpha) excess, where that is the entropy less its target."""
        if self._is_learned:
            self.optimizer.minimize(self.log_alpha[0] * excess.detach())

    def warm_start(self) -> State:
        return {"log_temperature": self.log_alpha.detach().cpu().numpy()}

    def inherit(self, state: State) -> None:
        if self._is_learned and np.isfinite(state.get("log_temperature", math.nan)):
            self.log_alpha.data.copy_(torch.from_numpy(state["log_temperature"]))

    def state(self) -> State:
        return self.warm_start() | {"temperature": self.optimizer.state()}

    def load_state(self, state: State) -> None:
        self.log_alpha.data.copy_(torch.from_numpy(state["log_temperature"]))
        self.optimizer.load_state(state["temperature"])
