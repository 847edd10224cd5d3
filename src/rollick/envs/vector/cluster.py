"""Workers on a Ray cluster.

Ray places them and tells when one is lost. Steps go over a socket to each, since a call through
Ray takes about a millisecond of the cores' time.
"""

import contextlib
import hmac
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from rollick.envs.vector.channel import Channel, ChannelClosed
from rollick.envs.vector.worker import Answer, Worker
from rollick.envs.vector.workers import SECONDS_TO_CLOSE, Site, WorkerLost
from rollick.errors import InputError, describe
from rollick.extras import import_extra

_SECONDS_TO_CONNECT = 30
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
"""Messages go at once, and one that a vanished node has left unfinished ends within a minute."""
_LOST = "was lost, with its process or its node"


def _channel(link: socket.socket) -> Channel:
    """It takes over the socket."""
    with link:
        link.settimeout(None)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _TCP_OPTIONS.keys() & dir(socket):
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])
        if sys.platform == "win32":
            return Channel(link.makefile("rb"), link.makefile("wb"))
        # A socket's own files have a layer of Python.
        file = link.fileno()
        return Channel(os.fdopen(os.dup(file), "rb"), os.fdopen(os.dup(file), "wb"))


class RemoteWorker:
    """Ray's actor. It takes one connection, from whoever knows the secret that it was given."""

    def begin(self, host: Callable[[], str], *message: Any) -> tuple[Answer, tuple[str, int]]:
        """The answer to its first request, and where it listens for the others."""
        self._worker, address = Worker(), host()
        answer = self._worker.answer(*message)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._server = socket.create_server((address, 0), family=family)
        return answer, self._server.getsockname()[:2]

    def serve(self, secret: bytes) -> None:
        with self._server:
            while not _knows(link := self._server.accept()[0], secret):
                link.close()
        self._worker.serve(_channel(link))


def _knows(link: socket.socket, secret: bytes) -> bool:
    link.settimeout(SECONDS_TO_CLOSE)
    try:
        with link.makefile("rb", buffering=0) as stream:
            given = b"".join(stream.read(1) or b"" for _ in secret)
    except OSError:
        return False
    return hmac.compare_digest(given, secret)


class _Contact:
    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.channel: Channel | None = None
        self.call: Future[Any] = Future()
        """The actor's `begin`, and once there is a `channel`, its `serve`."""


class Cluster(Site):
    """The one that this process is connected to, or else `RAY_ADDRESS`'s, or this machine's.

    No setting holds an address: a cluster's answers can run code here, and a stored run may be a
    stranger's.
    """

    replaces_workers = True

    def __init__(self) -> None:
        self._ray = ray = import_extra("ray", "ray")
        self._contacts: list[_Contact] = []
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(ray, os.environ.get("RAY_ADDRESS", "auto"))
        self._kind = ray.remote(scheduling_strategy="SPREAD")(RemoteWorker)

    def usual_count(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    def start(self, count: int, make: Callable[[range], None]) -> None:
        # Those that find no free core must still run, as simulators that mostly wait can.
        free = int(self._ray.available_resources().get("CPU", 0))
        self._contacts = [self._new(number < free) for number in range(count)]
        make(range(count))

    def replace(self, number: int) -> None:
        self._end([self._contacts[number]], 0)
        self._contacts[number] = self._new(reserves=False)

    def send(self, number: int, message: tuple[Any, ...]) -> None:
        if (contact := self._contacts[number]).channel is not None:
            contact.channel.send(message)
        else:
            host = self._ray.util.get_node_ip_address
            contact.call = contact.actor.begin.remote(host, *message).future()

    def receive(self, number: int, seconds: float) -> Answer | None:
        if (contact := self._contacts[number]).channel is None:
            return self._first_answer(contact, seconds)
        if not contact.channel.wait(seconds):
            if contact.call.done():  # A node that has vanished closes no socket.
                raise WorkerLost(_LOST)
            return None
        try:
            return contact.channel.receive()
        except ChannelClosed:
            raise WorkerLost(_LOST) from None

    def stop(self, is_overdue: bool) -> None:
        contacts, self._contacts = self._contacts, []
        self._end(contacts, 1 if is_overdue else SECONDS_TO_CLOSE)

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()

    def _new(self, reserves: bool) -> _Contact:
        return _Contact(self._kind.options(num_cpus=int(reserves)).remote())

    def _first_answer(self, contact: _Contact, seconds: float) -> Answer | None:
        try:
            # Unlike `ray.get`, this lets through whatever a signal's handler raises.
            answer, address = contact.call.result(seconds)
        except TimeoutError:
            return None
        except self._ray.exceptions.RayActorError:
            raise WorkerLost(_LOST) from None
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(f"failed ({' '.join(str(error).split())[-300:]})") from None
        secret = secrets.token_bytes()
        contact.call = contact.actor.serve.remote(secret).future()
        try:
            link = socket.create_connection(address, _SECONDS_TO_CONNECT)
            link.sendall(secret)
        except OSError as error:
            raise WorkerLost(
                f"cannot be reached at {address[0]}, port {address[1]} ({error}). The trainer must "
                "run within the cluster's network, as with `ray job submit`"
            ) from None
        contact.channel = _channel(link)
        return answer

    def _end(self, contacts: list[_Contact], seconds: float) -> None:
        """A worker whose channel ends closes its environments."""
        try:
            for contact in contacts:
                if contact.channel is not None:
                    contact.channel.close()
            wait([each.call for each in contacts if each.channel is not None], seconds)
        finally:
            for contact in contacts:
                with contextlib.suppress(Exception):
                    self._ray.kill(contact.actor)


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
