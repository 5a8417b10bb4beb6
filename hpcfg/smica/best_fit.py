"""The most probable r and mixing matrix, found from the data alone, with the Fisher error and chi^2."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from scipy.optimize import minimize

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.chart import Chart
from hpcfg.smica.likelihood import Likelihood, foreground_spectra, model_covariance

STARTS = 3  # the likelihood can have several peaks when a component is faint
MAX_COMPONENTS = 2  # fainter ones are not bright enough to have their spectra integrated out


@dataclass(frozen=True)
class BestFit:
    """The peak of the likelihood, which under the flat prior on r is the MAP."""

    r: float
    mixing: FloatArray  # [channel, component], one basis of the foregrounds' subspace
    spectra: FloatArray  # [bin, component, component]
    covariance: FloatArray  # [bin, channel, channel]
    spread: FloatArray  # Cholesky factor of the inverse Fisher matrix of r and the tilts about `mixing`
    mismatch: FloatArray  # [bin], -2 ln L per mode; NaN where the data have too few modes for a determinant
    chi2: float
    dof: int

    @property
    def sigma_fisher(self) -> float:
        return float(self.spread[0, 0])

    @property
    def cmb_weights(self) -> FloatArray:
        """The combination [bin, channel] of least variance that keeps the CMB."""
        weights = np.linalg.solve(self.covariance, np.ones((len(self.mixing), 1)))[..., 0]
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def foreground_filter(self) -> FloatArray:
        """Takes the data to foregrounds that have the fitted colours and spectra; [bin, channel, channel]."""
        weighted = np.linalg.solve(self.covariance, self.mixing).mT
        # Components in units where their estimates are independent and of unit power.
        root = np.linalg.cholesky(weighted @ self.mixing)
        share, axes = np.linalg.eigh(root.mT @ self.spectra @ root)
        amplitude = (axes * np.sqrt(np.maximum(share, 0))[:, None]) @ axes.mT
        return self.mixing @ np.linalg.solve(root.mT, amplitude) @ np.linalg.solve(root, weighted)


def check_components(n_fg: int, channels: int) -> None:
    """Refuse a model that the channels cannot constrain."""
    if not 1 <= n_fg <= MAX_COMPONENTS:
        raise InputError(f"n_fg = {n_fg} is not available; choose 1 or {MAX_COMPONENTS}")
    if channels <= n_fg:
        raise InputError(f"n_fg = {n_fg} needs {n_fg + 1} channels, not {channels}; lower n_fg or add channels")


def best_fit(bands: BandPowers, *, n_fg: int = 2) -> BestFit:
    """Fit the CMB and `n_fg` foregrounds of free colour and free, correlated spectra."""
    bins, channels = bands.modes.size, bands.frequencies_ghz.size
    check_components(n_fg, channels)
    with jax.enable_x64():
        peaks = [_climb(bands, r, mixing) for r, mixing in _starts(bands, n_fg)]
        _, r, mixing = min(peaks, key=lambda peak: peak[0])
        chart = Chart.around(mixing, bands)
        spread = _fisher_spread(bands, r, chart)
    covariance = model_covariance(bands, r, chart.centre)
    ratio = np.linalg.solve(covariance, bands.covariance)
    sign, log_det = np.linalg.slogdet(ratio)
    log_det[(sign <= 0) | (bands.modes < channels)] = np.nan
    mismatch = np.einsum("qii->q", ratio) - log_det - channels
    return BestFit(
        r=r,
        mixing=chart.centre,
        spectra=foreground_spectra(bands, r, chart.centre),
        covariance=covariance,
        spread=spread,
        mismatch=mismatch,
        chi2=float(bands.modes @ mismatch),
        dof=bins * (channels * (channels + 1) - n_fg * (n_fg + 1)) // 2 - len(spread),
    )


def _cost(point: jax.Array, likelihood: Likelihood, chart: Chart) -> jax.Array:
    return -likelihood.log_density(point[0], chart.mixing(point[1:]))


_cost_and_slope = jax.jit(jax.value_and_grad(_cost))
_curvature = jax.jit(jax.hessian(_cost))
_scan = jax.jit(jax.vmap(jax.vmap(Likelihood.log_density, (None, 0, 0)), (None, None, 0)))


def _starts(bands: BandPowers, n_fg: int) -> list[tuple[float, FloatArray]]:
    """The leading eigenvectors of each bin's whitened data, less the CMB at trial values of r."""
    ceiling = np.min(np.einsum("qii->qi", bands.covariance) / bands.tensor[:, None])
    trials = np.r_[0, ceiling * np.geomspace(1e-4, 1, 13)]
    cmb = np.transpose([bands.cmb(r) for r in trials])[..., None, None]
    root = np.linalg.cholesky(bands.noise)[:, None]
    whiten = np.linalg.inv(root)
    vectors = np.linalg.eigh(whiten @ (bands.covariance[:, None] - cmb) @ whiten.mT).eigenvectors
    mixing = root @ vectors[..., ::-1][..., :n_fg]
    score = np.nan_to_num(np.asarray(_scan(Likelihood.of(bands), trials, mixing)), nan=-np.inf)
    best = score.argmax(axis=1)
    return [(trials[best[q]], mixing[q, best[q]]) for q in np.argsort(-score.max(axis=1))[:STARTS]]


def _fisher_spread(bands: BandPowers, r: float, chart: Chart) -> FloatArray:
    """The Fisher matrix is the curvature for data that equal the model."""
    expected = Likelihood.of(replace(bands, covariance=model_covariance(bands, r, chart.centre)))
    fisher = np.array(_curvature(np.r_[r, np.zeros(chart.tilt_count)], expected, chart))
    fisher[1:, 1:] += len(chart.centre) * np.eye(chart.tilt_count)  # the prior, for undetected components
    return np.linalg.cholesky(np.linalg.inv(fisher))


def _climb(bands: BandPowers, r: float, mixing: FloatArray) -> tuple[float, float, FloatArray]:
    """The cost, r and mixing matrix at the nearest peak."""
    likelihood, chart = Likelihood.of(bands), Chart.around(mixing, bands)
    start, spread = np.r_[r, np.zeros(chart.tilt_count)], _fisher_spread(bands, r, chart)
    arguments = jax.device_put((likelihood, chart))

    def cost(steps: FloatArray) -> tuple[float, FloatArray]:
        value, slope = _cost_and_slope(start + spread @ steps, *arguments)
        return float(value), np.asarray(slope) @ spread

    # `spread` is lower triangular, so that only the first step moves r.
    bounds = [((bands.r_floor - r) / spread[0, 0], None)] + [(None, None)] * chart.tilt_count
    options = {"ftol": 0, "gtol": 1e-3, "maxiter": 300}
    peak = minimize(cost, np.zeros(start.size), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    point = start + spread @ peak.x
    return peak.fun, float(point[0]), np.asarray(chart.mixing(point[1:]))
