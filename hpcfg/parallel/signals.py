"""Stopping in good order when the scheduler warns of a time limit or a preemption."""

import os
import signal
import sys
import threading
import time

WARNINGS = (signal.SIGUSR1, signal.SIGTERM)
STOPPED = os.EX_TEMPFAIL  # the exit status
STOPPED_TEXT = "hpcfg: stopped by a signal; finished tasks are kept, so run the same command to carry on"
GRACE_SECONDS = 20  # by default, Slurm kills 30 s after SIGTERM

stop_requested = threading.Event()


class Stopped(Exception):
    """Raised on every rank at once, when a signal has left a stage unfinished."""


def heed_warnings(*, speak: bool) -> None:
    """From now on a warning sets `stop_requested`, and ends the process when the grace time is up."""
    # Python runs handlers only between its own steps, but writes to this pipe even during a long fit.
    listen, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for warning in WARNINGS:
        signal.signal(warning, lambda *_: stop_requested.set())

    def enforce() -> None:
        while os.read(listen, 1)[0] not in WARNINGS:
            pass
        time.sleep(GRACE_SECONDS)
        if speak:
            print(STOPPED_TEXT, file=sys.stderr, flush=True)
        os._exit(STOPPED)

    threading.Thread(target=enforce, daemon=True).start()
