"""The BipoSH coefficients themselves. The estimators never need them, which is why they are fast."""

import numpy as np
from ducc0.misc import wigner3j_int

from hpcfg.arrays import ComplexArray
from hpcfg.errors import InputError
from hpcfg.sphere.alm import lmax_of, resize


def coefficients(
    alm1: ComplexArray, alm2: ComplexArray, L: int, M: int, *, ell: tuple[int, int]
) -> ComplexArray:
    """A^LM [l1, l2] = sum of a_l1m1 b_l2m2 <l1 m1 l2 m2 | L M>, of either parity; zero outside `ell`."""
    low, high = ell
    if not (abs(M) <= L and 0 <= low <= high <= min(lmax_of(alm1), lmax_of(alm2))):
        raise InputError("give |M| <= L, and a rising ell that both sets of alm reach")
    first, second = _by_order(alm1, high, high), _by_order(alm2, high, high + L)
    result = np.zeros((high + 1, high + L + 1), complex)
    for l1 in range(low, high + 1):
        for m1 in range(-l1, l1 + 1):
            lowest, symbols = wigner3j_int(L, l1, -M, m1)  # (l2 L l1; m2 -M m1), from the lowest l2
            l2 = slice(lowest, lowest + symbols.size)
            result[l1, l2] += first[m1, l1] * second[M - m1, l2] * symbols
    result[:, :low] = 0
    multipole = np.arange(high + 1)
    return result[:, : high + 1] * np.sqrt(2 * L + 1) * (-1.0) ** np.add.outer(multipole + M, multipole)


def _by_order(alm: ComplexArray, lmax: int, padded: int) -> ComplexArray:
    """[m, ell] up to `padded`, with negative m counted from the end."""
    m, ell = np.triu_indices(lmax + 1)
    table, alm = np.zeros((2 * padded + 1, padded + 1), complex), resize(np.asarray(alm), lmax)
    table[-m, ell] = (-1.0) ** m * alm.conj()
    table[m, ell] = alm
    return table
