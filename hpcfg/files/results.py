"""The format of results.h5: what it may hold, in which units, and how to read it back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcfg.arrays import Array
from hpcfg.errors import InputError

FORMAT_VERSION = 1
RESULTS = "results.h5"

Record = Mapping[str, Any]  # arrays, numbers or text, by their path in the file


class Quantity(NamedTuple):
    units: str
    meaning: str
    is_map: bool = False  # a full HEALPix map in RING order, which also goes to maps/


# By the last part of a dataset's path.
QUANTITIES = {
    "run": Quantity("", "the resolved run file (TOML)"),
    "checksums": Quantity("", "SHA-256 of each input file, by key (JSON)"),
    "versions": Quantity("", "package versions (JSON)"),
    "stages": Quantity("", "the per-realization datasets of each stage (JSON)"),
    "summary": Quantity("", "the content of summary.json"),
    "bin_edges": Quantity("", "bin q holds edges[q] <= ell < edges[q + 1]"),
    "window": Quantity("", "the weight of each pixel in the analysis"),
    "frequencies": Quantity("GHz", "of the channels"),
    "fields": Quantity("uK_CMB^2", "band powers of each channel's noise, then tensors, lensing and E modes"),
    "noise": Quantity(
        "uK_CMB^2", "noise band powers [bin, channel]; for data, with leakage [bin, channel, channel]"
    ),
    "tensor": Quantity("uK_CMB^2", "band powers of tensors with r = 1"),
    "lensing": Quantity("uK_CMB^2", "band powers of the residual lensing"),
    "leakage": Quantity("uK_CMB^2", "band powers that E modes leave in B"),
    "mode_counts": Quantity("", "effective modes of CMB, CMB x noise and noise [3, bin]"),
    "covariance": Quantity("uK_CMB^2", "band powers [bin, channel, channel], noise included"),
    "modes": Quantity("", "effective modes of each bin in the fit"),
    "mixing": Quantity("", "the foregrounds' colours [channel, component] at the MAP, 1 at their pivots"),
    "spectra": Quantity("uK_CMB^2", "their band powers [bin, component, component]"),
    "n_fg": Quantity("", "the number of foreground components"),
    "eigenvalues": Quantity("", "of the band powers in units of noise plus lensing [bin, rank]"),
    "foreground_power": Quantity("uK_CMB^2", "the fitted foregrounds' band powers [bin, channel]"),
    "input_power": Quantity("uK_CMB^2", "the simulated foregrounds' band powers [bin, channel]"),
    "model_covariance": Quantity("uK_CMB^2", "the fitted band powers [bin, channel, channel], noise included"),
    "windows": Quantity("", "from C_ell to band powers [bin, ell]"),
    "bandpasses": Quantity("GHz", "each channel's frequencies and response to spectral radiance (JSON)"),
    "b_maps": Quantity("uK_CMB", "B maps [channel, pixel] within the bins, with the beams removed"),
    "profile_interval": Quantity("", "the 68% profile-likelihood interval of r"),
    "extensions": Quantity("", "how many times the chains were doubled"),
    "cmb_weights": Quantity("", "the weights [bin, channel] of the cleaned map"),
    "r_draws": Quantity("", "posterior draws of r [chain, draw]"),
    "moments": Quantity("", "the moments that the hybrid model had bands for"),
    "r_floor": Quantity("", "the r at which the CMB's power reaches zero, and the prior ends"),
    "r_map": Quantity("", "the most probable r"),
    "sigma_fisher": Quantity("", "the Fisher error on r"),
    "chi2": Quantity("", "-2 ln L at the MAP relative to a perfect fit, at the noise's mode counts"),
    "dof": Quantity("", "the degrees of freedom of chi2"),
    "ess": Quantity("", "the effective number of draws of r"),
    "r_hat": Quantity("", "the larger R-hat of r and of the log posterior"),
    "divergences": Quantity("", "divergent transitions after warm-up"),
    "converged": Quantity("", "whether ess, r_hat and divergences are all acceptable"),
    "residual_alm": Quantity("uK_CMB", "alm of window x (cleaned B - input B), within the bins"),
    "stacked_posterior": Quantity("", "the mean over realizations of the posterior density of r"),
    "r_edges": Quantity("", "the edges in r of the stacked posterior's histogram"),
    "bias": Quantity("uK_CMB", "mean of the cleaned CMB B map minus the input", True),
    "variance": Quantity("uK_CMB^2", "variance of the cleaned CMB B map minus the input", True),
    "cmb": Quantity("uK_CMB", "the cleaned CMB B map, within the bins", True),
    "total_cl": Quantity("uK_CMB^2", "the power of CMB and noise in one split, which weights P"),
    "data_lm": Quantity("uK_CMB^2", "E_LM of the two data splits"),
    "null_lm": Quantity("uK_CMB^2", "E_LM of two simulated splits of CMB and noise"),
    "chance_lm": Quantity("uK_CMB^2", "E_LM(data 1, simulation 2) + E_LM(simulation 1, data 2)"),
    "r_eff": Quantity("", "foreground power as r at 150 GHz, less the mean field", True),
    "mean_field": Quantity("", "mean r_eff of CMB and noise", True),
    "sigma_null": Quantity("", "error on r_eff from CMB and noise alone", True),
    "sigma": Quantity("", "error on r_eff, with chance correlations", True),
    "snr": Quantity("", "r_eff / sigma_null", True),
    "r95": Quantity("", "95% upper limit on r_eff", True),
    "noise_free": Quantity("", "r_eff of the simulated foreground alone", True),
}


def quantity_at(path: str) -> Quantity:
    return QUANTITIES[path.rpartition("/")[2]]


def storable(value: Any) -> Array:
    """Text becomes UTF-8 of fixed length, because parallel HDF5 cannot write any other kind."""
    if isinstance(value, str):
        encoded = value.encode()
        return np.array(encoded, h5py.string_dtype("utf-8", max(len(encoded), 1)))
    return np.asarray(value)


def open_results(folder: Path) -> h5py.File:
    """Open for reading. The file is never written in place, so it needs no lock."""
    path = folder / RESULTS
    if not path.is_file():
        raise InputError(f"{path} does not exist; give the output folder of a finished run")
    try:
        results = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error}); copy it again, or choose another folder") from None
    version = results.attrs.get("format_version")
    if version != FORMAT_VERSION:
        results.close()
        remedy = "choose another folder" if version is None else "upgrade hpcfg"
        raise InputError(f"{path} has format version {version}, not {FORMAT_VERSION}; {remedy}")
    return results


def read_text(results: h5py.File, path: str) -> str:
    return results[path].asstr()[()]


def read_json(results: h5py.File, path: str) -> Any:
    return json.loads(read_text(results, path))
