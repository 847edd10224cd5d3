"""The entry point: what goes to which stream, and the exit status."""

import gc
import importlib
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout

from rollick.cli.parser import parse
from rollick.errors import InputError, Interrupted, RollickError
from rollick.notices import printable
from rollick.runs.paths import pinned_cwd


@pinned_cwd()
def main(words: Sequence[str] | None = None) -> int:
    """0 done, 1 failed while running, 2 bad input, 128 plus the signal when interrupted."""
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        if arguments.command != "report":
            _import_the_trainer()
        from rollick.cli.commands import run

        try:
            with _output_to_standard_error() if arguments.json else nullcontext():
                result = run(arguments.command, arguments)
        except SystemExit as error:
            return _status_after_exit(error.code)
    except RollickError as error:
        text = "\n".join([f"Error: {error}", *getattr(error, "__notes__", [])])
        print(printable(text), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as interruption:
        return 128 + interruption.signal_number
    except KeyboardInterrupt as interruption:
        text = " ".join(["Interrupted.", *getattr(interruption, "__notes__", [])])
        print(printable(text), file=sys.stderr)
        return 128 + signal.SIGINT
    print(json.dumps(result.record) if arguments.json else printable(result.text))
    return result.status


def _status_after_exit(code: object) -> int:
    """The user's code called `sys.exit`, so the command is not done, whatever `code` says."""
    print(printable(f"Error: sys.exit({code!r}) ended the command."), file=sys.stderr)
    return code if isinstance(code, int) and code % 256 else 1


def _import_the_trainer() -> None:
    """Hide the many lasting objects of torch and Numba from the garbage collector.

    Scanning them again and again, while importing and at exit, takes most of a second.
    """
    gc.disable()
    try:
        importlib.import_module("rollick.api.functions")
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def _output_to_standard_error() -> Iterator[None]:
    """Keep standard output for the JSON, even from environments that print from C."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
