"""What a GPU needs to resume exactly, as far as that can be seen without one."""

import pytest
import torch

from rollick import randomness
from rollick.agents.base import Backend
from rollick.inference import runtime


@pytest.mark.parametrize(
    ("device", "asked", "expected"),
    [("cuda", True, True), ("cuda", False, False), ("cpu", True, False)],
)
def test_cuda_runs_get_deterministic_algorithms_while_they_last(device, asked, expected):
    with runtime.threads(Backend("torch", torch.device(device)), 1, deterministic=asked):
        assert torch.are_deterministic_algorithms_enabled() == expected
        assert torch.is_deterministic_algorithms_warn_only_enabled() == expected
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory


def test_the_mps_generator_is_seeded_saved_and_restored(monkeypatch):
    earlier, generator = randomness.global_state(), torch.Generator()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    randomness.seed_globals(7)
    saved = randomness.global_state()
    first = torch.rand(3, generator=generator)
    randomness.restore_globals(saved)
    assert generator.initial_seed() == 7 and torch.rand(3, generator=generator).equal(first)
    randomness.restore_globals(earlier)  # A state without it leaves it alone.
    assert generator.initial_seed() == 7
