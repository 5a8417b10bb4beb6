"""Effective samples of r per second, beside the paper's recipe on the same band powers."""

from time import perf_counter

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.diagnostics import effective_sample_size
from simulation import demo_plan

from hpcfg import smica
from hpcfg.campaign.smica_tasks import CALIBRATION_FIELDS, Study, calibrate, cmb_of, simulated_b_modes

SKIES = 6


def paper_log_density(theta, data, noise, modes, tensor, lensing):
    """Raw parameters, pivots at the end channels, and hard walls."""
    channels = data.shape[-1]
    r, dust, synchrotron, spectra = jnp.split(theta, [1, channels - 1, 2 * channels - 4])
    mixing = jnp.array([jnp.r_[0, dust, 1], jnp.r_[1, synchrotron, 0, 0]]).T
    spectra, cmb = spectra.reshape(-1, 3), 1e-3 * r * tensor + lensing
    model = noise + cmb[:, None, None] + mixing @ spectra[:, [[0, 1], [1, 2]]] @ mixing.T
    root = jnp.linalg.cholesky(model)
    trace = jnp.trace(jax.scipy.linalg.cho_solve((root, True), data), axis1=1, axis2=2)
    log_likelihood = -modes @ (trace + 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)) / 2
    allowed = (mixing >= 0).all() & (cmb > 0).all() & (spectra[:, [0, 2]] > 0).all()
    return jnp.where(allowed, log_likelihood, -jnp.inf)


@jax.jit
def paper_chain(key, start, *bands):
    def log_density(theta):
        return paper_log_density(theta, *bands)

    warmup_key, key = jax.random.split(key)
    warmup = blackjax.window_adaptation(
        blackjax.nuts, log_density, adaptation_info_fn=get_filter_adapt_info_fn()
    )
    (state, tuned), _ = warmup.run(warmup_key, start, 1000)
    kernel = blackjax.nuts(log_density, **tuned).step

    def step(state, key):
        state, _ = kernel(key, state)
        return state, 1e-3 * state.position[0]

    return jax.lax.scan(step, state, jax.random.split(key, 1000))[1]


def with_paper(bands, seed):
    """Started at the best fit, which flatters it, and rescaled to a determinant near 1, as the paper does."""
    best, scale = (
        smica.best_fit(bands),
        np.exp(np.linalg.slogdet(bands.covariance)[1].mean() / len(bands.noise[0])),
    )
    pivots = best.mixing[[-1, 0]]
    mixing, spectra = (
        np.maximum(best.mixing @ np.linalg.inv(pivots), 1e-5),
        pivots @ best.spectra @ pivots.T / scale,
    )
    start = np.r_[1e3 * best.r, mixing[1:-1, 0], mixing[1:-2, 1], spectra[:, [0, 0, 1], [0, 1, 1]].ravel()]
    arrays = (
        bands.covariance / scale,
        bands.noise / scale,
        bands.modes,
        bands.tensor / scale,
        bands.lensing / scale,
    )
    return np.asarray(paper_chain(jax.random.key(seed), start, *arrays))[None]


def with_hpcfg(bands, seed):
    return smica.fit(bands, seed=seed).r


def measure(sampler, skies):
    """The rate over all skies, after a first call that compiles; and the posterior means and widths."""
    sampler(skies[0], 0)
    start = perf_counter()
    draws = [sampler(bands, seed) for seed, bands in enumerate(skies)]
    seconds = perf_counter() - start
    rate = sum(float(effective_sample_size(r)) for r in draws) / seconds
    return rate, np.array([r.mean() for r in draws]), np.array([r.std() for r in draws])


def row(bands):
    plan = demo_plan(f"instrument.bands={bands}")
    study = Study.calibrated(
        plan, np.array([calibrate(plan, index)[CALIBRATION_FIELDS] for index in range(50)])
    )
    alms = (
        simulated_b_modes(plan, index, cmb_of(plan, index))[0] + study.foregrounds for index in range(SKIES)
    )
    skies = [study.calibrations[bands].band_powers(plan.survey.band_powers(alm), n_fg=2) for alm in alms]
    with jax.enable_x64():
        (ours, mean, sigma), (theirs, their_mean, _) = measure(with_hpcfg, skies), measure(with_paper, skies)
    assert np.all(np.abs(mean - their_mean) < 0.5 * sigma), "the two samplers disagree"
    return (
        f"Effective samples of r, {bands} bands",
        f"{ours:,.0f} /s",
        f"{theirs:,.0f} /s",
        f"{ours / theirs:.0f}x",
    )


def rows():
    return map(row, ["split", "non-split"])
