"""What a run costs in time and memory, for `log_resources`."""

import sys
from collections.abc import Callable
from typing import Any

import psutil
import torch

from rollick import clock
from rollick.inference.policy import Policy


class Stopwatch:
    """Times the calls of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.total = self._taken = 0.0
        self._calls = 0

    def __call__(self, *arguments: Any) -> Any:
        start = clock.now()
        result = self._function(*arguments)
        self.total += clock.now() - start
        self._calls += 1
        return result

    def take_mean(self) -> float:
        """Seconds a call, since this was last asked."""
        mean = (self.total - self._taken) / max(self._calls, 1)
        self._taken, self._calls = self.total, 0
        return mean


def resource_metrics(policy: Policy, acting: Stopwatch, updating: Stopwatch) -> dict[str, float]:
    """Parameters are those of the policy's network. The GPU's figures are 0 where none is used."""
    parameters, device = list(policy.actor.network.parameters()), policy.backend.device
    metrics = {
        "acting_milliseconds": 1000 * acting.take_mean(),
        "update_seconds": updating.take_mean(),
        "total_parameters": sum(each.numel() for each in parameters),
        "trainable_parameters": sum(each.numel() for each in parameters if each.requires_grad),
        "peak_memory_gb": peak_memory() / 1e9,
    }
    allocated, reserved, total = 0, 0, 1
    if device.type == "cuda":
        allocated, reserved = (
            torch.cuda.memory_allocated(device),
            torch.cuda.memory_reserved(device),
        )
        total = torch.cuda.get_device_properties(device).total_memory
    for name, size in (("allocated", allocated), ("reserved", reserved)):
        metrics |= {f"gpu_{name}_gb": size / 1e9, f"gpu_{name}_percent": 100 * size / total}
    return metrics


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
