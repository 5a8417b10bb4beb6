"""Finished tasks, kept in one append-only file per rank and launch until results.h5 holds them."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcfg.files.results import Record

SUFFIX = ".journal"
_HEADER = struct.Struct("<16sQQI")  # stage, index, length of the payload, CRC-32 of all four

Task = tuple[str, int]  # stage and index


class Entry(NamedTuple):
    """Where a record lies."""

    path: Path
    offset: int
    length: int

    def read(self) -> Record:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return np.load(io.BytesIO(file.read(self.length)))


def append(path: Path, task: Task, record: Record) -> Entry:
    """Add a record, and see it onto the disk."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **record)
    payload, stage = buffer.getvalue(), task[0].encode()
    with path.open("ab") as file:
        file.write(_HEADER.pack(stage, task[1], len(payload), _checksum(stage, task[1], payload)))
        entry = Entry(path, file.tell(), len(payload))
        file.write(payload)
        file.flush()
        os.fsync(file.fileno())
    return entry


def scan(path: Path) -> Iterator[tuple[Task, Entry]]:
    """The whole entries of a file. One that a crash tore ends the scan, so its task is done again."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            stage, index, length, checksum = _HEADER.unpack(header)
            entry = Entry(path, file.tell(), length)
            if entry.offset + length > size or checksum != _checksum(stage, index, file.read(length)):
                return
            yield (stage.rstrip(b"\0").decode(), index), entry


def _checksum(stage: bytes, index: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(_HEADER.pack(stage, index, len(payload), 0)))
