"""Messages between a trainer and one of its workers, over two pipes or a socket."""

import contextlib
import pickle
import select
from typing import IO, Any

import cloudpickle

STEP = ("step",)
"""The request for a step whose arrays are in shared memory."""

# It and an empty answer are a byte each: after a wait, the caches are cold, and pickle is slow.
_SHORT = {b"s": STEP, b".": (None, None)}
_LONG = b"p"


class ChannelClosed(Exception):  # noqa: N818
    """The other end has gone."""


class Channel:
    """Each request is answered before the next, so nothing is left in the reader's buffer."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader, self._writer = reader, writer
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(reader, select.POLLIN)

    def send(self, message: tuple[Any, ...]) -> None:
        """If the other end has gone, the next `receive` says so."""
        if message is STEP or message[0] is message[1] is None:
            content = b"s" if message is STEP else b"."
        else:
            content = _LONG + _pickled(message)
        try:
            self._writer.write(content)
            self._writer.flush()
        except OSError:
            return

    def wait(self, seconds: float) -> bool:
        """Whether `receive` has something to say within that time. Windows cannot tell."""
        return self._poll is None or bool(self._poll.poll(1000 * seconds))

    def receive(self) -> Any:
        try:
            kind = self._reader.read(1)
            return pickle.load(self._reader) if kind == _LONG else _SHORT[kind]  # noqa: S301
        except (OSError, EOFError, KeyError, pickle.UnpicklingError):
            raise ChannelClosed from None

    def close(self) -> None:
        for stream in (self._reader, self._writer):
            with contextlib.suppress(OSError):
                stream.close()


def _pickled(message: Any) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)
