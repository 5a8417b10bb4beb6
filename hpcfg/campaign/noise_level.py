"""Refusing observed maps whose noise is so far from the stated one that a unit must have slipped."""

from collections.abc import Sequence

import numpy as np

from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.errors import InputError
from hpcfg.sphere.alm import binned_covariance

# Of power, in which one prefix of the kelvin is a million. A sky that the other maps show less well only adds.
QUIETEST, LOUDEST = 1e-3, 1e5
# So many maps have more than the CMB and the bright foregrounds need, and one at least must show its noise.
MANY_MAPS, ALL_OFF = 5, 30


def check_noise_level(
    observed: ComplexArray, simulated: ComplexArray, ell: tuple[int, int], names: Sequence[str], stated: str
) -> None:
    """Compare the modes [map, lm] of the data with one draw of the noise that the key `stated` describes."""
    upper_half = [sum(ell) // 2, ell[1] + 1]
    ratios = _unshared_power(observed, upper_half) / _unshared_power(simulated, upper_half)
    if ratios.min() < QUIETEST:
        which, ratio, more = names[int(ratios.argmin())], ratios.min(), ", and that it has noise of its own"
    elif ratios.max() > LOUDEST:
        which, ratio, more = names[int(ratios.argmax())], ratios.max(), ""
    elif ratios.size >= MANY_MAPS and (ratios.min() > ALL_OFF or ratios.max() < 1 / ALL_OFF):
        which, ratio, more = "every channel", np.median(ratios), ""
    else:
        return
    raise InputError(
        f"the map of {which} is about {np.sqrt(ratio):.2g} times as noisy as {stated} says; "
        f"check the units of both{more}"
    )


def _unshared_power(alm: ComplexArray, edges: Sequence[int]) -> FloatArray:
    """What no combination of the other maps explains. The sky is common to them, and their noise is not."""
    (covariance,) = binned_covariance(alm, edges)
    power = np.diag(covariance)
    correlation = covariance / np.sqrt(np.outer(power, power))
    return power / np.diag(np.linalg.inv(correlation + 1e-14 * np.eye(len(alm))))
