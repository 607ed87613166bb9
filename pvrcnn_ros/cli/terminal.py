"""Results go to standard output; progress and messages to standard error. Control characters are escaped."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pvrcnn_core.reporting.text import escape_control_characters


def is_first_process() -> bool:
    """Under torchrun, only the first process prints results."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK") == "0"


def print_result(text: str) -> None:
    print(escape_control_characters(text), flush=True)


def print_message(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def exit_if_incomplete(faults: Sequence[str]) -> None:
    for fault in faults:
        print_message(f"incomplete: {fault}")
    if faults:
        sys.exit(1)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def route_log_to_terminal() -> None:
    logger = logging.getLogger("pvrcnn")
    logger.handlers = [_TerminalHandler()]
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")


def print_tables(tables: Iterable[tuple[str, Sequence[Sequence[str]]]]) -> None:
    """Each table is a title and rows, of which the first is the header."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    for raw_title, (header, *rows) in tables:
        title = escape_control_characters(raw_title)
        table = Table(title=title, box=box.SIMPLE_HEAD, title_justify="left", title_style="bold", min_width=len(title))
        for index, name in enumerate(header):
            table.add_column(escape_control_characters(name), justify="right" if index else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(escape_control_characters, row))
        console.print(table)


@contextmanager
def show_progress(title: str, total: int, completed: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function that advances the progress bar by one."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_hidden = total < 2 or not is_first_process()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, disable=is_hidden, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=completed)
        yield lambda: bar.advance(task)
