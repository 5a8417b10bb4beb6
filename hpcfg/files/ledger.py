"""Every finished task of a folder, whether it lies in the journal or in results.h5."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hpcfg.arrays import Array
from hpcfg.files.folder import JOURNAL
from hpcfg.files.journal import SUFFIX, Entry, Task, scan
from hpcfg.files.results import RESULTS, Record, open_results, read_json


class Row(NamedTuple):
    """The form of one task's value at a path."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def blank(self) -> Array:
        """What stands in where a task has no value: NaN, 0, False or no text."""
        return np.full(self.shape, np.nan, self.dtype) if self.dtype.kind in "fc" else np.zeros(*self)


@dataclass
class Ledger:
    """In results.h5, the record of task i is row i of each of its stage's datasets."""

    folder: Path
    entries: dict[Task, Entry] = field(default_factory=dict)
    stored_rows: dict[str, int] = field(default_factory=dict)
    layouts: dict[str, dict[str, Row]] = field(default_factory=dict)  # every path that a stage's records have

    @classmethod
    def open(cls, folder: Path) -> Self:
        ledger = cls(folder)
        for path in sorted((folder / JOURNAL).glob(f"*{SUFFIX}")):
            for task, entry in scan(path):
                ledger.entries[task] = entry
                ledger.learn(task[0], entry.read())
        if (folder / RESULTS).exists():
            with open_results(folder) as results:
                for stage, paths in read_json(results, "stages").items():
                    ledger.stored_rows[stage] = len(results[paths[0]])
                    ledger.learn(
                        stage, {path: np.asarray(results[path][0], results[path].dtype) for path in paths}
                    )
        return ledger

    def learn(self, stage: str, record: Record) -> None:
        layout = self.layouts.setdefault(stage, {})
        for path in record.keys() - layout.keys():
            value = np.asarray(record[path])
            layout[path] = Row(value.shape, value.dtype)

    def __contains__(self, task: Task) -> bool:
        return task in self.entries or task[1] < self.stored_rows.get(task[0], 0)

    def rows(self) -> dict[str, int]:
        """For each stage, how many tasks are finished without a gap."""
        stages = sorted({stage for stage, _ in self.entries} | set(self.stored_rows))
        return {stage: next(index for index in count() if (stage, index) not in self) for stage in stages}

    def read(self, stage: str, index: int, paths: Iterable[str] | None = None) -> Record:
        """A task's record, or only the given `paths` of it.

        A path that only other tasks of the stage have is blank. One that none has is left out.
        """
        layout = self.layouts[stage]
        wanted = [path for path in paths or sorted(layout) if path in layout]
        if (stage, index) in self.entries:
            record = self.entries[stage, index].read()
            return {path: record[path] if path in record else layout[path].blank() for path in wanted}
        with open_results(self.folder) as results:
            return {path: results[path][index] if path in results else layout[path].blank() for path in wanted}

    def clear_journal(self) -> None:
        """Call once results.h5 is written. Tasks beyond a gap are not in it, so they keep the journal alive."""
        rows = self.rows()
        if all(index < rows[stage] for stage, index in self.entries):
            shutil.rmtree(self.folder / JOURNAL)
