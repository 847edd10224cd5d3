"""How much memory and how many cores there are, and refusing what cannot fit."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from rollick.errors import InputError


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine_memory() -> int:
    """The bytes that the machine, a container and `ulimit` leave this process, beyond its own."""
    process = psutil.Process()
    used = process.memory_info()
    rooms = [psutil.virtual_memory().total - used.rss]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            rooms.append(int(Path("/sys/fs/cgroup", name).read_text()) - used.rss)
    if psutil.LINUX:
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - taken)
    return max(0, min(rooms))


def resident_memory(process_id: int | None = None) -> int:
    """The bytes in use by this process or another, without those that it shares."""
    used = psutil.Process(process_id).memory_info()
    return used.rss - getattr(used, "shared", 0)


def require_memory(needed: float, what: str, remedy: str, room: int | None = None) -> None:
    """`needed` must be a lower bound, so that nothing is refused that would have fitted."""
    room = machine_memory() if room is None else room
    if needed > room:
        raise InputError(
            f"{what} would need at least {int(needed):,} bytes ({needed / 1e9:,.1f} GB), but this "
            f"machine has room for {room / 1e9:,.1f} GB. {remedy}"
        )
