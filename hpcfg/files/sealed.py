"""A record as one opaque string of bytes, which no look into results.h5 shows. It is a blindfold, no lock."""

import io

import numpy as np

from hpcfg.arrays import Array
from hpcfg.files.results import Record


def seal(record: Record) -> Array:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **record)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def unseal(sealed: Array) -> Record:
    with np.load(io.BytesIO(sealed.tobytes())) as record:
        return {path: str(value) if value.dtype.kind == "U" else value for path, value in record.items()}
