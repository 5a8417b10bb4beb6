"""The ranks of a job, and how they fail together."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import log2
from typing import TYPE_CHECKING, Self, TypeVar

from hpcfg.errors import InputError, describe

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

POLL_SECONDS = 0.002
BAD_INPUT, FAILURE = 2, 1  # exit statuses


class _SharedInputError(InputError):
    """Raised on every rank at once, so that all can leave in good order."""


@dataclass(frozen=True)
class World:
    comm: "MPI.Intracomm"

    @classmethod
    def join(cls) -> Self:
        """Start MPI. Without a launcher, that is a world of one rank."""
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError):
            sys.exit("hpcfg: error: no MPI library was found; load your site's, or `pip install mpich`")
        return cls(MPI.COMM_WORLD)

    @property
    def rank(self) -> int:
        return self.comm.rank

    @property
    def size(self) -> int:
        return self.comm.size

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        """A barrier that sleeps. MPI's own spins, and takes the cores from the ranks that still work."""
        request = self.comm.Ibarrier()
        while not request.Test():
            time.sleep(POLL_SECONDS)

    def on_root(self, work: Callable[[], T]) -> T:
        """Run `work` on one rank, and give every rank its result or its complaint about the input."""
        from mpi4py.util import pkl5  # lifts the limit of 2 GB on a message

        result = complaint = None
        if self.is_root:
            try:
                result = work()
            except InputError as error:
                complaint = str(error)
        self.wait()
        shared, complaint = pkl5.Intracomm(self.comm).bcast((result, complaint))
        if complaint is not None:
            raise _SharedInputError(complaint)
        return shared

    @contextmanager
    def guard(self) -> Iterator[None]:
        """End the whole job with one message, whatever leaves the block on whichever rank."""
        try:
            yield
        except _SharedInputError as error:
            if self.is_root:
                _complain(str(error))
            self.wait()
            sys.exit(BAD_INPUT)
        except BaseException as error:
            # If many ranks fail alike, the lowest speaks first, and its abort silences the others.
            time.sleep(log2(1 + self.rank))
            if os.environ.get("HPCFG_TRACEBACK"):
                traceback.print_exception(error)
            _complain(f"rank {self.rank}: {_describe(error)}" if self.size > 1 else _describe(error))
            status = BAD_INPUT if isinstance(error, InputError) else FAILURE
            if self.size > 1:
                time.sleep(0.1)  # lets the launcher pass the message on
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would bury it
                self.comm.Abort(status)
            sys.exit(status)


def _describe(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; run the same command to carry on"
    if isinstance(error, OSError):
        return f"{error}; put that right, and run the same command to carry on"
    return f"{describe(error)}; set HPCFG_TRACEBACK=1 to see more"


def _complain(message: str) -> None:
    print("hpcfg: error:", " ".join(message.split()), file=sys.stderr, flush=True)
