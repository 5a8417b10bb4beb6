"""Print the tables of docs/performance.md: `python benchmarks/run.py [speed] [memory]`, on Linux."""

import os
import sys
from itertools import chain

# Before any library counts the cores.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
os.environ.update(OMP_NUM_THREADS="1", PJRT_NPROC="1", JAX_PLATFORMS="cpu")


def print_table(headings, rows):
    for row in chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main(parts):
    import estimator
    import memory
    import sampling
    import simulation

    if "speed" in parts:
        rows = (row for module in (sampling, simulation, estimator) for row in module.rows())
        print_table(["Work", "hpcfg", "Baseline", "Ratio"], rows)
    if "memory" in parts:
        print_table(["Run at Nside 512", "Realizations", "Peak memory"], memory.rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed", "memory"])
