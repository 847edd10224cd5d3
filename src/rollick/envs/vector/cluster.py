"""Workers on a Ray cluster."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import Any

from rollick.envs.vector.worker import Answer, Worker
from rollick.envs.vector.workers import Site, WorkerLost
from rollick.errors import InputError, describe
from rollick.extras import import_extra

_SECONDS_TO_CLOSE = 5


class Cluster(Site):
    """The one that this process is connected to, or else `RAY_ADDRESS`'s, or this machine's.

    No setting holds an address: a cluster's answers can run code here, and a stored run may be a
    stranger's.
    """

    replaces_workers = True

    def __init__(self) -> None:
        self._ray = ray = import_extra("ray", "ray")
        self._actors: list[Any] = []
        self._awaited: dict[int, Any] = {}
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(ray, os.environ.get("RAY_ADDRESS", "auto"))
        self._kind = ray.remote(scheduling_strategy="SPREAD", enable_task_events=False)(Worker)

    def usual_count(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    def start(self, count: int, make: Callable[[range], None]) -> None:
        # Those that find no free core must still run, as simulators that mostly wait can.
        free = int(self._ray.available_resources().get("CPU", 0))
        self._actors = [self._new(number < free) for number in range(count)]
        make(range(count))

    def replace(self, number: int) -> None:
        self._actors[number] = self._new(reserves=False)

    def send(self, number: int, message: tuple[Any, ...]) -> None:
        self._awaited[number] = self._actors[number].answer.remote(*message).future()

    def receive(self, number: int, seconds: float) -> Answer | None:
        try:
            # Unlike `ray.get`, this lets through whatever a signal's handler raises.
            return self._awaited[number].result(seconds)
        except TimeoutError:
            return None
        except self._ray.exceptions.RayActorError:
            raise WorkerLost("was lost, with its process or its node") from None
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(f"failed ({' '.join(str(error).split())[-300:]})") from None

    def stop(self, is_overdue: bool) -> None:
        actors, self._actors = self._actors, []
        try:
            closings = [actor.close.remote() for actor in actors]
            seconds = 1 if is_overdue else _SECONDS_TO_CLOSE
            if closings:
                self._ray.wait(closings, num_returns=len(closings), timeout=seconds)
        finally:
            for actor in actors:
                with contextlib.suppress(Exception):
                    self._ray.kill(actor)

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()

    def _new(self, reserves: bool) -> Any:
        return self._kind.options(num_cpus=int(reserves)).remote()


def _connect(ray: Any, address: str) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level="error")
    except Exception as error:
        raise InputError(
            f"vec_env=ray cannot reach a cluster at {address}: {describe(error)}. Start one with "
            "`ray start --head`, set RAY_ADDRESS, or call ray.init first."
        ) from error
    finally:
        # Ray's own would exit without saving the run.
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)
