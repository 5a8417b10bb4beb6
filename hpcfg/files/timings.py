"""timings.json: where each launch on a folder spent its time, as rank 0 saw it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hpcfg.files.atomic import replacing

TIMINGS = "timings.json"


@dataclass
class Phase:
    seconds: float = 0
    io_seconds: float = 0  # of those, the ones spent on the journal and results.h5
    tasks: int = 0  # that the run has in this phase, if it is a stage
    stored: int = 0  # of those, the ones that results.h5 already held


@dataclass
class Launch:
    started: str
    ranks: int
    threads: int
    gpu: bool
    phase: str  # the last one entered
    finished: bool = False
    peak_memory_gb: list[float] = field(default_factory=list)  # of rank 0, and the most of any other
    phases: dict[str, Phase] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phases.values())

    @property
    def io_seconds(self) -> float:
        return sum(phase.io_seconds for phase in self.phases.values())


def read_launches(folder: Path) -> list[Launch]:
    path = folder / TIMINGS
    return [
        Launch(**{**each, "phases": {name: Phase(**phase) for name, phase in each["phases"].items()}})
        for each in (json.loads(path.read_text()) if path.exists() else [])
    ]


def write_launches(folder: Path, launches: list[Launch]) -> None:
    with replacing(folder / TIMINGS) as partial:
        partial.write_text(json.dumps([asdict(launch) for launch in launches], indent=1))
