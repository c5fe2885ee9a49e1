"""A count of finished slides on standard error: a bar on a terminal, and in a log a line every ten seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_LOG_SECONDS = 10


@contextmanager
def tally(doing: str, total: int, unit: str = "slides") -> Iterator[Callable[..., None]]:
    """Gives the function to call for each finished slide. It also takes a number of them, and a word on the rest."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
    task = bar.add_task(doing, total=total)
    logged = time.monotonic()

    def advance(finished: int = 1, detail: str = "") -> None:
        nonlocal logged
        bar.update(task, advance=finished, description=f"{doing} {detail}".strip())
        if not live and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            console.out(f"{doing}: {bar.tasks[0].completed:,}/{total:,} {unit} {detail}".strip())

    if live:
        with bar:
            yield advance
    else:
        yield advance
