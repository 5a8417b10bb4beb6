"""Arrays that are slow to compute and the same for every run."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from hpcfg.arrays import Array
from hpcfg.files.atomic import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("HPCFG_CACHE") or platformdirs.user_cache_dir("hpcfg"))


def cached(name: str, key: object, compute: Callable[[], Array]) -> Array:
    """The result of `compute`, which runs only if no earlier run stored it under this name and key.

    `key` must hold, in its repr, everything that the array depends on.
    """
    path = cache_folder() / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.npy"
    if not path.exists():
        with replacing(path) as partial:
            np.save(partial, compute())
    return np.load(path, mmap_mode="r")
