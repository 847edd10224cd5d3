"""A few lines and a bar that are redrawn in place: in a terminal, or in a notebook's cell."""

import html
import sys
from typing import Any, Protocol

from rollick.notices import in_notebook, printable

_BAR_WIDTH = 72


class Live(Protocol):
    def show(self, text: str, fraction: float) -> None: ...

    def close(self) -> None: ...


def start_live() -> Live | None:
    """None where nothing can be redrawn, as in a file or a pipe."""
    if in_notebook():
        return _Cell()
    if sys.stderr is None or not sys.stderr.isatty():
        return None
    from rich.console import Console

    # What environments print passes through it, and must stay as it is.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    return None if console.is_dumb_terminal else _Terminal(console)


class _Terminal:
    def __init__(self, console: Any) -> None:
        import rich.live

        # The loop draws between steps: a refresh thread would fight it for the interpreter.
        self._live = rich.live.Live(
            console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
        )
        self._live.start()

    def show(self, text: str, fraction: float) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        lines = Text(printable(text), no_wrap="\n" in text)
        self._live.update(Group(lines, ProgressBar(1, fraction, width=_BAR_WIDTH)), refresh=True)

    def close(self) -> None:
        self._live.stop()


class _Cell:
    """One output that is updated, so it needs no widgets and is saved with the notebook."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str, fraction: float) -> None:
        page = f'<pre style="white-space: pre-wrap">{html.escape(printable(text))}</pre>'
        page += f'<progress value="{fraction:.3f}" style="width: {_BAR_WIDTH}ch"></progress>'
        content = {"text/plain": printable(text), "text/html": page}
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)

    def close(self) -> None:
        pass
