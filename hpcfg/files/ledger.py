"""Every finished task of a folder, whether it lies in the journal or in results.h5."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from hpcfg.files.folder import JOURNAL
from hpcfg.files.journal import SUFFIX, Entry, Task, scan
from hpcfg.files.results import RESULTS, Record, open_results, read_json


@dataclass
class Ledger:
    """In results.h5, the record of task i is row i of each of its stage's datasets."""

    folder: Path
    entries: dict[Task, Entry] = field(default_factory=dict)
    stored_rows: dict[str, int] = field(default_factory=dict)
    stored_paths: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Self:
        ledger = cls(folder)
        for path in sorted((folder / JOURNAL).glob(f"*{SUFFIX}")):
            ledger.entries.update(scan(path))
        if (folder / RESULTS).exists():
            with open_results(folder) as results:
                ledger.stored_paths = read_json(results, "stages")
                ledger.stored_rows = {
                    stage: len(results[paths[0]]) for stage, paths in ledger.stored_paths.items()
                }
        return ledger

    def __contains__(self, task: Task) -> bool:
        return task in self.entries or task[1] < self.stored_rows.get(task[0], 0)

    def rows(self) -> dict[str, int]:
        """For each stage, how many tasks are finished without a gap."""
        stages = sorted({stage for stage, _ in self.entries} | set(self.stored_rows))
        return {stage: next(index for index in count() if (stage, index) not in self) for stage in stages}

    def read(self, stage: str, index: int, paths: Iterable[str] | None = None) -> Record:
        """A task's record, or only the given `paths` of it."""
        if (stage, index) in self.entries:
            record = self.entries[stage, index].read()
            return {path: record[path] for path in paths or sorted(record)}
        with open_results(self.folder) as results:
            return {path: results[path][index] for path in paths or self.stored_paths[stage]}

    def clear_journal(self) -> None:
        """Call once results.h5 is written. Tasks beyond a gap are not in it, so they keep the journal alive."""
        rows = self.rows()
        if all(index < rows[stage] for stage, index in self.entries):
            shutil.rmtree(self.folder / JOURNAL)
