"""Theory spectra and the built-in sky, through the cache."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np

from hpcfg.arrays import ComplexArray
from hpcfg.campaign.geometry import Geometry
from hpcfg.errors import InputError
from hpcfg.files.cache import cached
from hpcfg.sky.bandpass import Bandpass
from hpcfg.sky.cmb import COSMOLOGY, THEORY_LMAX, Spectra, theory_spectra
from hpcfg.sky.foregrounds import BUILT_IN, SKY_REVISION, built_in_models, emission, preset_model
from hpcfg.sky.streams import Streams
from hpcfg.sphere.alm import alm_size, filter_alm
from hpcfg.sphere.filters import pixel_window
from hpcfg.sphere.resample import frame_change, rotate_alm, stokes_alm

PATIENCE_SECONDS = 5


def cmb_spectra(lmax: int, *, temperature: bool = False) -> Spectra:
    """EE and BB, or with `temperature` TT and TE in their place."""
    theory = cached("theory", (COSMOLOGY, THEORY_LMAX, version("camb")), theory_spectra)
    return Spectra(*theory[:, [0, 3] if temperature else [1, 2]]).up_to(lmax)


def named_sky(
    name: str, seed: int, bandpasses: Sequence[Bandpass], geometry: Geometry
) -> Iterator[ComplexArray]:
    """The foreground's E and B in each band, with no beam. `name` is built in, or PySM presets joined by +."""
    rotation = frame_change("galactic", geometry.known_frame(f"the sky {name}"))
    if name in BUILT_IN:
        nside, key = geometry.nside, (SKY_REVISION, seed)
        models = built_in_models(BUILT_IN[name], nside, Streams(seed).branch("sky"))
    else:
        # PySM reaches a lower Nside by averaging pixels, which aliases; so the last steps are taken here.
        nside, key = min(4 * geometry.nside, 2048), (SKY_REVISION, 0)
        models = _pysm_models(name, nside)

    def generate() -> ComplexArray:
        alm = np.zeros((len(bandpasses), 2, alm_size(geometry.lmax)), np.complex64)
        for model in models:
            for band, bandpass in zip(alm, bandpasses, strict=True):
                band += stokes_alm(emission(model, bandpass), geometry.lmax)
        if name in BUILT_IN:
            return alm
        return filter_alm(alm, 1 / pixel_window(nside, geometry.lmax).astype(np.float32))

    stored = cached("sky", (name, key, list(bandpasses), geometry.nside, version("pysm3")), generate)
    return (rotate_alm(np.array(alm, complex), rotation) for alm in stored)


def describe(name: str, seed: int) -> str:
    return f"built-in {name} sky, seed {seed}" if name in BUILT_IN else f"PySM {name}"


def _pysm_models(name: str, nside: int) -> Iterator[Any]:
    from astropy.utils import data
    from pysm3.sky import PRESET_MODELS
    from pysm3.utils.data import DATAURL

    logging.getLogger("pysm3").setLevel(logging.CRITICAL)  # it blames its own version for a missing file
    presets = name.split("+")
    if unknown := [preset for preset in presets if preset not in PRESET_MODELS]:
        raise InputError(
            f"{unknown[0]} is no sky; set sky.name to one of {list(BUILT_IN)}, or to PySM presets like d10+s5"
        )
    for preset in presets:
        try:
            # PySM waits 90 s for each file that it cannot get, so it may try only if its server answers.
            with data.conf.set_temp("allow_internet", False):
                model = preset_model(preset, nside)
        except OSError:
            try:
                with suppress(HTTPError):  # a refusal is an answer too
                    urlopen(DATAURL, timeout=PATIENCE_SECONDS).close()
                model = preset_model(preset, nside)
            except OSError as error:
                raise InputError(
                    f"the templates of PySM's {preset} are not on disk and cannot be downloaded ({error}); "
                    "point PYSM_LOCAL_DATA at them, or run once where there is a network"
                ) from None
        yield model
