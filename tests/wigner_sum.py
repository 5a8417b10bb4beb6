"""E_LM from its definition, with ducc0's Wigner symbols."""

import healpy as hp
import numpy as np
from ducc0.misc import wigner3j_int


def every_m(alm, lmax):
    """[ell, m + lmax], negative m included."""
    ell, m = hp.Alm.getlm(lmax)
    table = np.zeros((lmax + 1, 2 * lmax + 1), complex)
    table[ell, lmax - m] = (-1.0) ** m * alm.conj()
    table[ell, lmax + m] = alm
    return table


def over_l2(l1, L, m1, m3, lmax):
    """(l2 l1 L; -m1-m3 m1 m3) for l2 from 0 to lmax."""
    first, symbols = wigner3j_int(l1, L, m1, m3)
    values = np.zeros(max(l1 + L, lmax) + 1)
    values[first : first + symbols.size] = symbols
    return values[: lmax + 1]


def tapered_band(ell, taper):
    low, high = ell
    f = 1.0 * (np.arange(high + 1) >= low)
    for step in range(taper):
        f[low + step] = f[high - step] = np.sin(np.pi / 2 * step / taper) ** 2
    return f


def direct_sum(kind, total_cl, alm1, alm2, ell, taper, L, M, signal_cl=None):
    low, high = ell
    multipole, f = np.arange(high + 1), tapered_band(ell, taper)
    in_band, totals = multipole >= low, np.outer(*np.broadcast_to(total_cl, (2, high + 1)))
    parity = np.array([over_l2(l1, L, 0, 0, high) for l1 in range(high + 1)])
    pairs = np.outer(in_band, in_band) & ((multipole[:, None] + multipole + L) % 2 == 0) & (parity != 0)
    g = np.sqrt(np.outer(2 * multipole + 1, 2 * multipole + 1) / (4 * np.pi)) * parity
    weights = 1.0 * pairs
    if kind == "P":
        weights[pairs] = 1 / (g**2 * totals)[pairs]
    if kind == "matched":
        weights[pairs] = (np.sqrt(np.outer(signal_cl, signal_cl)) / totals)[pairs]
    weights *= pairs.sum() / weights.sum()
    kernel = np.outer(f, f) * weights * g * np.sqrt(2 * L + 1) * (-1) ** M
    a, b, total = every_m(alm1, high), every_m(alm2, high), 0
    for l1 in range(low, high + 1):
        for m1 in range(max(-l1, M - high), min(l1, M + high) + 1):
            total += a[l1, high + m1] * np.sum(kernel[l1] * over_l2(l1, L, m1, -M, high) * b[:, high + M - m1])
    return total
