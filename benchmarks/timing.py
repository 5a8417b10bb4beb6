"""Timing that holds up on a noisy machine."""

from timeit import timeit


def fastest(*jobs, repeats=7):
    """The best time of each job in seconds. They take turns, so that a slow spell hits them alike."""
    rounds = [[timeit(job, number=1) for job in jobs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]
