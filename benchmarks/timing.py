"""Timing that holds up on a noisy machine: CPU time of this one pinned process."""

import cProfile
import pstats
from time import process_time
from timeit import timeit
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    baseline: str
    ratio: str
    floor: str


def fastest(*jobs, repeats=7):
    """The best time of each job in seconds. They take turns, so that a slow spell hits them alike."""
    rounds = [[timeit(job, number=1, timer=process_time) for job in jobs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def transform_share(job):
    """The part of a job's time that is spent inside ducc0's transforms."""
    profile = cProfile.Profile(process_time)
    profile.runcall(job)
    stats = pstats.Stats(profile)
    return sum(entry[2] for (_, _, name), entry in stats.stats.items() if "ducc0.sht" in name) / stats.total_tt


def duration(seconds):
    return f"{float(f'{seconds:.3g}'):g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def race(work, ours, theirs, repeats=5):
    mine, other = fastest(ours, theirs, repeats=repeats)
    return Row(
        work, duration(mine), duration(other), f"{other / mine:.1f}x", duration(mine * transform_share(ours))
    )


def beside_floor(work, job, repeats=4):
    (seconds,), share = fastest(job, repeats=repeats), transform_share(job)
    return Row(work, duration(seconds), "", f"{1 / share:.2f}x its floor", duration(seconds * share))
