"""The one runner: it maps a pure function over the indices of a stage, and journals each result."""

import operator
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hpcfg.files import journal
from hpcfg.files.journal import Entry, Task
from hpcfg.files.ledger import Ledger
from hpcfg.files.results import Record
from hpcfg.parallel.progress import track
from hpcfg.parallel.world import POLL_SECONDS, World

FINISHED = 1  # message tag


def scatter(
    world: World,
    ledger: Ledger,
    journal_path: Path,
    stage: str,
    count: int,
    work: Callable[[range], Iterable[Record]],
    batch: int = 1,
) -> None:
    """Run `work` for every index under `count` that the ledger lacks. Every rank's ledger then has them all.

    `work` takes `batch` indices at a time. Batches are fixed by index, whatever the ranks and the ledger.
    """
    missing = [index for index in range(count) if (stage, index) not in ledger]
    firsts = sorted({index - index % batch for index in missing})

    def own_tasks() -> Iterator[tuple[Task, Entry]]:
        # Tasks of one stage cost about the same, so dealing them in turn balances the load.
        for first in firsts[world.rank :: world.size]:
            indices = range(first, min(first + batch, count))
            for index, record in zip(indices, work(indices), strict=True):
                if (task := (stage, index)) not in ledger:
                    ledger.learn(stage, record)
                    yield task, journal.append(journal_path, task, record)

    mine = own_tasks()
    finished: dict[Task, Entry] = {}
    if world.is_root:
        with track(stage, count - len(missing), count) as advance:
            for task, entry in _with_reports(world, mine, len(missing)):
                finished[task] = entry
                advance()
    else:
        reports = [world.comm.isend(done, 0, FINISHED) for done in mine]
        for report in reports:
            report.wait()
    ledger.entries.update(world.on_root(lambda: finished))
    ledger.layouts[stage] = world.comm.allreduce(ledger.layouts.get(stage, {}), operator.or_)


def _with_reports(
    world: World, own: Iterator[tuple[Task, Entry]], expected: int
) -> Iterator[tuple[Task, Entry]]:
    """The root's own tasks, interleaved with those that the other ranks report."""
    for _ in range(expected):
        while not world.comm.iprobe(tag=FINISHED):
            if done := next(own, None):
                yield done
                break
            time.sleep(POLL_SECONDS)
        else:
            yield world.comm.recv(tag=FINISHED)
