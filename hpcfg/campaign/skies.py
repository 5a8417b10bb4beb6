"""Theory spectra and the built-in sky, through the cache."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from hpcfg.arrays import ComplexArray
from hpcfg.campaign.geometry import Geometry
from hpcfg.files.cache import cached
from hpcfg.files.schema import Sky
from hpcfg.sky.cmb import COSMOLOGY, THEORY_LMAX, Spectra, theory_spectra
from hpcfg.sky.foregrounds import SKY_REVISION, low_sky
from hpcfg.sky.streams import Streams
from hpcfg.sphere.resample import frame_change, polarization_alm, rotate_alm


def cmb_spectra(lmax: int) -> Spectra:
    key = COSMOLOGY, THEORY_LMAX, version("camb")
    return Spectra(*cached("spectra", key, lambda: np.array(theory_spectra()))).up_to(lmax)


def built_in_sky(sky: Sky, frequencies_ghz: Sequence[float], geometry: Geometry) -> Iterator[ComplexArray]:
    """The foreground's E and B at each frequency, with no beam."""
    rotation = frame_change("galactic", geometry.known_frame("the built-in sky"))

    def generate() -> ComplexArray:
        maps = low_sky(frequencies_ghz, geometry.nside, Streams(sky.seed).branch("sky"))
        return np.array([polarization_alm(qu, geometry.lmax).astype(np.complex64) for qu in maps])

    key = (
        SKY_REVISION,
        sky.name,
        sky.seed,
        [float(each) for each in frequencies_ghz],
        geometry.nside,
        version("pysm3"),
    )
    return (rotate_alm(np.array(alm, complex), rotation) for alm in cached("sky", key, generate))


def describe(sky: Sky) -> str:
    return f"built-in {sky.name} sky, seed {sky.seed}"
