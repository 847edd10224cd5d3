"""A policy as one file that acts as `predict` does, for where there is no Rollick."""

from pathlib import Path
from typing import Any

from rollick.errors import InputError
from rollick.inference.export import c_file, onnx_file
from rollick.inference.policy import Policy
from rollick.recording.defaults import with_torch_defaults
from rollick.runs.storage import atomic_write
from rollick.settings.resolve import changed

_FORMATS = {".onnx": onnx_file.build, ".c": c_file.build}


@with_torch_defaults
def write_policy(policy: Policy, path: Path) -> dict[str, Any]:
    """Returns a description of the file's interface."""
    if (build := _FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} must end in {' or '.join(_FORMATS)}.")
    settings = changed(policy.settings, {"backend": "torch", "device": "cpu"})
    content, interface = build(Policy.from_state(policy.state(), settings))
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return interface
