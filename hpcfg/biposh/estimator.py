"""Quadratic estimators of local power, evaluated as sums of products of filtered maps."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Literal, get_args

import numpy as np

from hpcfg.arrays import Array, ComplexArray, FloatArray, IntArray
from hpcfg.biposh.geometry import band_taper, coupled_pairs, coupling_squared
from hpcfg.biposh.separable import Term, separate_inverse_coupling
from hpcfg.errors import InputError
from hpcfg.sphere.alm import alm_size, filter_alm, lmax_of, resize
from hpcfg.sphere.grid import Grid

Kind = Literal["F2", "P"]
Filtered = Iterable[FloatArray]  # one input's maps [map, pixel], term by term

TOLERANCE = 4e-4  # of P at each L, relative to its scatter


class Estimator:
    """E_LM = sum over (l1, l2) of f_l1 f_l2 w^L_l1l2 integral(Y*_LM B1_l1 B2_l2).

    "F2" has w = 1. "P" has w proportional to 1 / (g^2 C_l1 C_l2), averaging 1 over the pairs of each L.
    `total_cl` is C, the power of CMB and noise from ell = 0. `taper` is the width over which f rises
    from each end of `ell`.
    """

    def __init__(
        self,
        kind: Kind,
        total_cl: Array,
        *,
        ell: tuple[int, int] = (40, 370),
        taper: int = 50,
        max_L: int = 64,
    ) -> None:
        if kind not in get_args(Kind):
            raise InputError(f"unknown estimator {kind!r}; choose from {get_args(Kind)}")
        if not (0 <= ell[0] < ell[1] - 1 and taper >= 0 and 0 <= max_L <= 2 * ell[1]):
            raise InputError("give a rising ell, taper >= 0, and max_L from 0 to twice the highest multipole")
        self.kind, self.ell, self.max_L = kind, ell, max_L
        self._taper = band_taper(ell, taper)
        self._grid = Grid.gauss_legendre(2 * ell[1] + max_L)
        if kind == "F2":
            self._terms = [Term(self._taper[None], np.ones(max_L + 1))]
            return
        in_band = np.asarray(total_cl, float)[ell[0] : ell[1] + 1]
        if in_band.size <= ell[1] - ell[0] or not np.all(np.isfinite(in_band) & (in_band > 0)):
            raise InputError(f"total_cl must start at ell = 0 and be positive from {ell[0]} to {ell[1]}")
        self._inverse_cl = np.r_[np.zeros(ell[0]), in_band.min() / in_band]
        self._scale = np.array([self._normalization(L) for L in range(max_L + 1)])
        self._terms = [
            Term(term.filters * self._taper * self._inverse_cl, term.coefficients * self._scale)
            for term in separate_inverse_coupling(ell, max_L, self._taper**2 * self._inverse_cl, TOLERANCE)
        ]

    def __call__(self, alm1: ComplexArray, alm2: ComplexArray) -> ComplexArray:
        """E_LM up to `max_L`, from two sets of B-mode alm that reach the top of `ell`."""
        return self.correlate((self.filtered(alm1), self.filtered(alm2)))

    def filtered(self, alm: ComplexArray) -> Iterator[FloatArray]:
        """The filtered maps of one input. Keep them in a list to use them in several estimates."""
        if lmax_of(alm) < self.ell[1]:
            raise InputError(f"the alm end at lmax = {lmax_of(alm)}; give them up to {self.ell[1]}")
        alm = resize(np.asarray(alm, complex), self.ell[1])
        for term in self._terms:
            yield self._grid.synthesize(filter_alm(alm, term.filters)[:, None])[:, 0]

    def correlate(self, *pairs: tuple[Filtered, Filtered]) -> ComplexArray:
        """The sum of E_LM over `pairs` of filtered inputs, for the transforms of one."""
        estimate: ComplexArray = np.zeros(alm_size(self.max_L), complex)
        for term, *operands in zip(self._terms, *(zip(*pair, strict=True) for pair in pairs), strict=True):
            product = reduce(np.add, (np.einsum("mp,mp->p", first, second) for first, second in operands))
            estimate = estimate + filter_alm(
                self._grid.analyze(product[None], self.max_L)[0], term.coefficients
            )
        return estimate

    def response(self, spectrum: FloatArray) -> FloatArray:
        """The mean E_LM per unit of v_LM [L], for a field of power `spectrum` whose variance goes as 1 + v."""
        response = np.zeros(self.max_L + 1)
        for L in range(self.max_L + 1):
            l1, l2 = coupled_pairs(self.ell, L)
            weights = self._taper[l1] * self._taper[l2] * self._weights(l1, l2, L)
            response[L] = np.sum(weights * coupling_squared(l1, l2, L) * (spectrum[l1] + spectrum[l2]) / 2)
        return response

    def _weights(self, l1: IntArray, l2: IntArray, L: int) -> FloatArray:
        return np.ones(l1.size) if self.kind == "F2" else self._scale[L] * self._inverse_variance(l1, l2, L)

    def _inverse_variance(self, l1: IntArray, l2: IntArray, L: int) -> FloatArray:
        return self._inverse_cl[l1] * self._inverse_cl[l2] / coupling_squared(l1, l2, L)

    def _normalization(self, L: int) -> float:
        return 1 / self._inverse_variance(*coupled_pairs(self.ell, L), L).mean()
