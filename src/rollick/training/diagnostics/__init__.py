"""Warnings for a run that is unlikely to learn. They only read, and never change the run."""

from rollick.agents.base import Agent
from rollick.training.callbacks import Callback
from rollick.training.collector import Collector
from rollick.training.diagnostics.scales import ScaleCheck
from rollick.training.diagnostics.stalls import StallCheck
from rollick.training.diagnostics.tap import Tap


def diagnostic_callbacks(agent: Agent, collector: Collector) -> list[Callback]:
    tap, envs = Tap(), collector.envs
    collector.observer = tap.observe
    return [ScaleCheck(tap, envs.size), StallCheck(tap, agent, envs.name)]
