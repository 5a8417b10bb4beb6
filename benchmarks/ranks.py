"""A preset on one rank and on two: `python benchmarks/ranks.py PRESET REALIZATIONS`.

Run it in a folder with the preset's inputs, once the preset's --dry-run has filled the caches.
"""

import sys

from production import measure

if __name__ == "__main__":
    preset, realizations = sys.argv[1:]
    one, two = (measure(".", preset, f"realizations={realizations}", ranks=ranks) for ranks in (1, 2))
    times = f"{one.seconds:.0f} s | {two.seconds:.0f} s | {one.seconds / two.seconds:.2f}"
    print(f"| `{preset}` | {realizations} | {times} | {two.memory} |")
