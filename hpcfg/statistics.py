"""What the tests of both campaigns share."""

import numpy as np

from hpcfg.arrays import FloatArray

ALARM_P = 0.01  # under which a test counts as a detection, in rates and in verdicts alike


def rank_p_value(value: float, simulated: FloatArray) -> float:
    """The chance of a value as high. It cannot fall below 1 / (simulations + 1)."""
    return float((1 + np.sum(simulated >= value)) / (1 + simulated.size))
