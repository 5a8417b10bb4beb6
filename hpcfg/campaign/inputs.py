"""Input files at a run's resolution and in its frame. Each is reduced once, into a cache keyed by content."""

import hashlib
from collections.abc import Callable

import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.campaign.geometry import Geometry
from hpcfg.files.cache import cached
from hpcfg.files.maps import read_covariance, read_stokes
from hpcfg.files.schema import MapDefaults, MapFile
from hpcfg.sphere.resample import resample_covariance

READER_REVISION = 1  # part of the cache key: raise it with any change that alters a reduced input


def reduced_polarization(
    source: MapFile, defaults: MapDefaults, frequency_ghz: float, geometry: Geometry
) -> tuple[FloatArray, FloatArray]:
    """Q/U, and what has smoothed them [ell] besides the beam."""

    def reduce() -> FloatArray:
        qu, smoothing = geometry.conform(read_stokes(source, defaults, frequency_ghz))
        return np.r_[qu.ravel(), smoothing]

    qu, smoothing = np.split(
        _once(source, ("QU", defaults, frequency_ghz, geometry), reduce), [-geometry.lmax - 1]
    )
    return qu.reshape(2, -1), smoothing


def reduced_covariance(
    source: MapFile, defaults: MapDefaults, frequency_ghz: float, geometry: Geometry
) -> FloatArray:
    """[(QQ, UU, QU), pixel]; NaN where there are no data."""

    def reduce() -> FloatArray:
        sky = read_covariance(source, defaults, frequency_ghz)
        return resample_covariance(sky.values, geometry.nside, geometry.rotation(sky))

    return _once(source, ("covariance", defaults, frequency_ghz, geometry), reduce)


def _once(source: MapFile, settings: object, reduce: Callable[[], FloatArray]) -> FloatArray:
    with source.file.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return np.array(
        cached("input", (READER_REVISION, content, source.model_dump(exclude={"file"}), settings), reduce)
    )
