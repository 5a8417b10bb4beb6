"""The data's draws of r as GetDist's text files."""

from pathlib import Path

import h5py
import numpy as np

from hpcfg.files.atomic import replacing


def write_chains(folder: Path, results: h5py.File) -> None:
    """Columns are the weight, -ln P and r. The sampler keeps no -ln P, for which GetDist's zeros stand."""
    for number, r in enumerate(results["data/r_draws"][()], 1):
        with replacing(folder / f"data_{number}.txt") as partial:
            np.savetxt(partial, np.c_[np.ones(r.size), np.zeros(r.size), r], "%.17g")
    for suffix, text in {"paramnames": "r r", "ranges": f"r {results['data/r_floor'][()]:.17g} N"}.items():
        with replacing(folder / f"data.{suffix}") as partial:
            partial.write_text(text + "\n", encoding="utf-8")
