"""One launch of a campaign: the steps that every driver is made of."""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from hpcfg.arrays import Array
from hpcfg.files.folder import JOURNAL, Identity, check_folder, claim_folder
from hpcfg.files.journal import SUFFIX
from hpcfg.files.ledger import Ledger
from hpcfg.files.results import Record
from hpcfg.files.runfile import RunT, load_run
from hpcfg.files.schema import SCHEMAS, Run
from hpcfg.parallel.devices import Share, bind
from hpcfg.parallel.progress import say
from hpcfg.parallel.scatter import scatter
from hpcfg.parallel.world import World
from hpcfg.parallel.writer import write_results

T = TypeVar("T")

GPU_BATCH = 24  # gives each of four GPUs one batch of the default 96 realizations
PACKAGES = (
    "hpcfg",
    "numpy",
    "scipy",
    "ducc0",
    "healpy",
    "jax",
    "blackjax",
    "camb",
    "pysm3",
    "h5py",
    "mpi4py",
)


@dataclass(frozen=True)
class Job(Generic[RunT]):
    """Every rank calls every method, in the same order, except where one says otherwise."""

    world: World
    run: RunT
    identity: Identity
    ledger: Ledger
    share: Share

    @staticmethod
    def start(world: World, campaign: str, name: str, overrides: Sequence[str], folder: Path) -> "Job[Any]":
        """Check the run file and the folder, and give each rank its share of the machine. Writes nothing."""

        def check() -> tuple[Run, Identity, Ledger]:
            run = load_run(SCHEMAS[campaign], name, overrides)
            identity = Identity.of(run)
            check_folder(folder, run, identity)
            return run, identity, Ledger.open(folder.absolute())

        run, identity, ledger = world.on_root(check)
        return Job(world, run, identity, ledger, bind(world, device=run.device, threads=run.threads))

    @property
    def folder(self) -> Path:
        return self.ledger.folder

    @property
    def batch(self) -> int:
        """How many realizations a rank fits side by side."""
        return self.run.batch or (1 if self.share.gpu is None else GPU_BATCH)

    def prepare(self, plan: Callable[[RunT], T]) -> T:
        """Read the inputs once, for all ranks. The folder is touched only when they have proved good."""

        def prepare() -> T:
            prepared = plan(self.run)
            claim_folder(self.folder, self.run, self.identity)
            device = "the CPU" if self.share.gpu is None else "a GPU"
            say(f"{self.world.size} rank(s); rank 0 has {self.share.threads} thread(s) and runs on {device}")
            return prepared

        return self.world.on_root(prepare)

    def scatter(self, stage: str, count: int, work: Callable[[int], Record]) -> None:
        """Share out the tasks 0 to count - 1 that no earlier launch has finished."""
        self._scatter(stage, count, partial(map, work), 1)

    def scatter_batches(self, stage: str, count: int, work: Callable[[range], Iterable[Record]]) -> None:
        """The same, for `work` that takes up to `batch` tasks at a time."""
        self._scatter(stage, count, work, self.batch)

    def _scatter(self, stage: str, count: int, work: Callable[[range], Iterable[Record]], batch: int) -> None:
        path = self.folder / JOURNAL / f"{stage}-{self.world.rank}-{uuid.uuid4().hex[:12]}{SUFFIX}"
        scatter(self.world, self.ledger, path, stage, count, work, batch)

    def stack(self, stage: str, count: int, paths: Sequence[str]) -> dict[str, Array]:
        """Small results of a finished stage, as [task, ...] by path. Any one rank may call it."""
        records = [self.ledger.read(stage, index, paths) for index in range(count)]
        return {path: np.array([record[path] for record in records]) for path in records[0]}

    def finish(self, reduce: Callable[[], Record]) -> None:
        """Write results.h5, with what `reduce` returns on the root, and then all that is made from it."""
        reduced: dict[str, Any] = {}
        if self.world.is_root:
            reduced = {
                **reduce(),
                "run": self.identity.run,
                "checksums": json.dumps(self.identity.checksums),
                "versions": json.dumps({package: version(package) for package in PACKAGES}),
            }
        self.world.wait()
        write_results(self.world, self.ledger, reduced)
        self.world.on_root(self._publish)

    def _publish(self) -> None:
        from hpcfg.report import publish

        say(publish(self.folder))
