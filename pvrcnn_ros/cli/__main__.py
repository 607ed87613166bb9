"""Exits with 0 on success, 1 for an incomplete result or one under --min-ap, and 2 for an error."""

import os
import signal
import sys
import time
from contextlib import suppress

from .commands import app
from .terminal import print_message, route_log_to_terminal

_ERROR_STATUS = 2
_CLEANUP_SECONDS = 5  # a closing terminal sends SIGHUP twice, and the second must not interrupt the cleanup


def _exit_on_signals() -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that temporary files are removed. nohup stays in effect."""
    ignore_until = 0.0

    def handle_signal(number: int, _: object) -> None:
        nonlocal ignore_until
        if time.monotonic() > ignore_until:
            ignore_until = time.monotonic() + _CLEANUP_SECONDS
            sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle_signal)


def _discard_unwritable_output() -> None:
    """Otherwise Python reports a full standard output a second time on exit, and changes the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    route_log_to_terminal()
    _exit_on_signals()
    try:
        app(prog_name="pvrcnn")
    except (ValueError, OSError, RuntimeError, ImportError, FloatingPointError, MemoryError) as error:
        _discard_unwritable_output()
        with suppress(OSError):
            print_message(f"error: {str(error) or type(error).__name__}")
        sys.exit(_ERROR_STATUS)


if __name__ == "__main__":
    main()
