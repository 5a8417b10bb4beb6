"""Finding each model's highest peak from the data alone: the bright components first, then the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import jax
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.names import ModelName
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.likelihood import Components, Decomposition, Likelihood, Tensor
from hpcfg.smica.models.blind import Faint, Subspace
from hpcfg.smica.models.laws import Laws
from hpcfg.smica.models.model import Cmb, Model, Part
from hpcfg.smica.models.paper import PaperForegrounds, pivot_channels
from hpcfg.smica.models.response import Uncertainties
from hpcfg.smica.peak import Position

BRIGHT = 2  # components whose spectra are integrated out
STARTS = 3  # the likelihood can have several peaks when a component is faint
SAME_BAND = 0.03  # channels closer than this in frequency see the same colours
SWALLOWED = 10  # a peak with this many times another's error on r has a spare column in the CMB's place


def distinct_bands(frequencies_ghz: Sequence[float] | FloatArray) -> int:
    return 1 + int(np.sum(np.diff(np.log(np.sort(frequencies_ghz))) > SAME_BAND))


def moment_count(model: ModelName, n_fg: int, frequencies_ghz: Sequence[float] | FloatArray) -> int:
    """The hybrid model has a moment for each law, as far as there are bands left over for them."""
    return min(n_fg, BRIGHT, distinct_bands(frequencies_ghz) - 1 - n_fg) if model == "hybrid" else 0


def check_model(model: str, n_fg: int | Literal["auto"], frequencies_ghz: Sequence[float] | FloatArray) -> None:
    """Refuse a model that the channels cannot constrain."""
    bands, n_fg = distinct_bands(frequencies_ghz), 1 if n_fg == "auto" else n_fg
    if model not in get_args(ModelName):
        raise InputError(f"unknown model {model!r}; choose from {get_args(ModelName)}")
    if model == "paper" and not (2 <= n_fg <= 4 and bands >= 5):
        raise InputError('the paper\'s model has n_fg = 2, 3 or 4 and needs five bands; choose model = "blind"')
    if not 1 <= n_fg < bands:
        remedy = f"keep it from 1 to {bands - 1}" if bands > 1 else "add channels at other frequencies"
        raise InputError(f"n_fg = {n_fg} does not suit {bands} distinct frequencies; {remedy}")


def find_peak(bands: BandPowers, model: ModelName, n_fg: int) -> Position:
    check_model(model, n_fg, bands.frequencies_ghz)
    cmb, bright = _cmb_as_observed(bands), min(n_fg, BRIGHT)
    if model in ("blind", "paper"):
        starts = _eigenvector_starts(bands, bright)
        climbs = [_at(bands, cmb, r, Subspace.around(mixing, bands)).climbed() for r, mixing in starts]
        widest = SWALLOWED * min(each.spread[0, 0] for each in climbs)
        peak = min((each for each in climbs if each.spread[0, 0] <= widest), key=lambda each: each.cost)
        peak = _at(bands, cmb, peak.point[0], Subspace.around(peak.sky.mixing[0], bands)).climbed()
    else:
        # Far from the peak the Fisher matrix is a poor guide, so the climb is made twice.
        peak = _at(bands, cmb, 0, laws := Laws.through(bands, laws=bright)).climbed().climbed()
    if model == "paper":
        part, start = PaperForegrounds.near(*in_pivot_convention(peak.sky, bands, rebase=True), bands, n_fg)
        return Position(bands, Model((cmb, part)), np.r_[peak.point[: cmb.size], start]).climbed().climbed()
    if moments := moment_count(model, n_fg, bands.frequencies_ghz):
        point = np.pad(peak.point, (0, moments * laws.bins))
        peak = Position(bands, Model((cmb, replace(laws, moments=moments))), point).climbed().climbed()
    if n_fg > bright:
        faint = Faint.outside(peak.sky.mixing[0, :, :bright], bands, n_fg - bright)
        # A faint component can pass for the CMB, so each start hands it more of the CMB's power.
        starts_in_r = np.linspace(peak.point[0], bands.r_floor, STARTS + 1)[:-1]
        peak = min(
            (_with_faint(peak, faint, r).climbed() for r in starts_in_r), key=lambda each: each.cost
        ).climbed()
    return peak


def in_pivot_convention(
    sky: Decomposition, bands: BandPowers, *, rebase: bool
) -> tuple[FloatArray, FloatArray]:
    """The first bin's mixing matrix and the spectra, with each column 1 at its pivot.

    Blind bright columns are only a basis, so that `rebase` also makes each vanish at the other's pivot.
    Columns beyond the paper's four are 1 where they are largest.
    """
    count = sky.mixing.shape[2]
    pivots = (pivot_channels(bands.frequencies_ghz) + list(np.abs(sky.mixing[0]).argmax(axis=0)[4:]))[:count]
    mixed = np.eye(count, dtype=bool)
    mixed[:BRIGHT, :BRIGHT] |= rebase
    change = sky.mixing[:, pivots] * mixed
    return sky.mixing[0] @ np.linalg.pinv(change[0], rtol=0), change @ sky.spectra @ change.mT


def _cmb_as_observed(bands: BandPowers) -> Part:
    """What every model begins with: the CMB, and whatever is uncertain about the instrument."""
    cmb = Cmb(np.ones(bands.frequencies_ghz.size), bands.tensor, bands.lensing, bands.lensing_error)
    uncertain = Uncertainties.of(bands)
    return Model((cmb, uncertain)) if uncertain.size else cmb


def _at(bands: BandPowers, cmb: Part, r: float, part: Part) -> Position:
    return Position(bands, Model((cmb, part)), np.r_[r, np.zeros(cmb.size - 1 + part.size)])


def _with_faint(peak: Position, faint: Faint, r: float) -> Position:
    lowered = replace(peak, point=np.r_[r, peak.point[1:]])
    point = np.r_[lowered.point, faint.start(peak.bands, lowered.sky.covariance)]
    return Position(peak.bands, Model((*peak.model.parts, faint)), point)


def _score(likelihood: Likelihood, cmb: Tensor, mixing: Tensor) -> jax.Array:
    return likelihood.log_density(Components(given=((np.ones(len(mixing)), cmb),), free=tuple(mixing.T)))


_scan = jax.jit(jax.vmap(jax.vmap(_score, (None, 0, 0)), (None, None, 0)))


def _eigenvector_starts(bands: BandPowers, count: int) -> list[tuple[float, FloatArray]]:
    """The leading eigenvectors of each bin's whitened data, less the CMB at trial values of r."""
    ceiling = np.min(np.einsum("qii->qi", bands.covariance) / bands.tensor[:, None])
    trials = np.r_[0, ceiling * np.geomspace(1e-4, 1, 13)]
    cmb = np.array([bands.cmb(r) for r in trials])
    root = np.linalg.cholesky(bands.noise)[:, None]
    whiten = np.linalg.inv(root)
    vectors = np.linalg.eigh(
        whiten @ (bands.covariance[:, None] - cmb.T[..., None, None]) @ whiten.mT
    ).eigenvectors
    mixing = root @ vectors[..., ::-1][..., :count]
    starts = []
    # The start for one column fewer is the one that matters where the sky has fewer components.
    for columns, kept in [(count, STARTS), (count - 1, 1)]:
        score = np.nan_to_num(np.asarray(_scan(Likelihood.of(bands), cmb, mixing[..., :columns])), nan=-np.inf)
        best = score.argmax(axis=1)
        starts += [(trials[best[q]], mixing[q, best[q]]) for q in np.argsort(-score.max(axis=1))[:kept]]
    return starts
