"""Jobs that a test disturbs while they run."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from support import BIN

from hpcfg.files.ledger import Ledger

# On one rank, at the start of one phase, notes the time and fails.
FAILING = """
import os, signal, sys, time
from hpcfg.campaign import job
from hpcfg.parallel import writer
from hpcfg_drivers.cli import main

rank, phase, failure = (sys.argv.pop(1) for _ in range(3))

def before(function, name_of):
    def failing(*arguments, **options):
        if os.environ["PMI_RANK"] == rank and name_of(arguments) == phase:
            with open("failed", "w") as file:
                file.write(str(time.time()))
            exec(failure)
        return function(*arguments, **options)
    return failing

job.bind = before(job.bind, lambda _: "start")
job.Job._enter = before(job.Job._enter, lambda arguments: arguments[1])
writer._write_rows = before(writer._write_rows, lambda _: "row")
main()
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return result


def finished_tasks(folder):
    ledger = Ledger.open(folder)
    return {*ledger.entries, *((stage, i) for stage, rows in ledger.stored_rows.items() for i in range(rows))}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def running(folder, *arguments, ranks=1):
    """Yield mpiexec's process, with the ids of its `ranks`. None of them outlives the block."""
    listing = folder / f"pids-{uuid.uuid4().hex}"
    listing.touch()
    rank = ["sh", "-c", 'echo $$ >> "$0"; exec "$@"', listing, BIN / "hpcfg", *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([BIN / "mpiexec", "-n", str(ranks), *rank], text=True, **pipes) as job:
        wait_until(lambda: len(listing.read_text().split()) == ranks)
        job.ranks = [int(pid) for pid in listing.read_text().split()]
        try:
            yield job
        finally:
            send(filter(is_running, job.ranks), signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, job.ranks)))
            job.kill()
