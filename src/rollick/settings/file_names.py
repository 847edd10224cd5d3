"""Turning a setting, such as an environment's id, into the name of a file."""

import re

_LONGEST_FILE_NAME = 255


def safe_name(name: str, room: int = 48) -> str:
    """Any text, as the name of one folder that has `room` for so many more bytes."""
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100]
    return safe.encode()[: _LONGEST_FILE_NAME - room].decode(errors="ignore") or "env"
