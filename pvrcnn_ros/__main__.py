"""Runs the node. Exits with 0 on a signal, 2 for bad settings or weights, and 1 after a fatal fault."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time

_EXIT_TIMEOUT_S = 1.8  # from a signal to the exit, even if the main thread is blocked


def install_stop_handlers() -> threading.Event:
    """Return an event that a signal sets. Python runs handlers only between bytecodes, so a thread reads the signal."""
    stop_event = threading.Event()
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, lambda *_: None)

    def wait_for_signal() -> None:
        os.read(read_fd, 1)
        stop_event.set()
        time.sleep(_EXIT_TIMEOUT_S)
        os._exit(0)

    threading.Thread(target=wait_for_signal, daemon=True).start()
    return stop_event


def main() -> None:
    stop_event = install_stop_handlers()
    # Numba creates a process lock. Only with this start method is its semaphore unlinked at once, not at exit.
    multiprocessing.set_start_method("fork", force=True)
    try:
        from .node.process import run_node
    except ImportError as error:
        print(f"error: {error} (running {sys.executable})", file=sys.stderr)
        sys.exit(2)
    exit_status = run_node(sys.argv, stop_event)
    with contextlib.suppress(OSError):  # after SIGHUP the terminal is gone
        sys.stdout.flush()
    os._exit(exit_status)  # unloading torch takes seconds, and hangs with a corrupted CUDA context


if __name__ == "__main__":
    main()
