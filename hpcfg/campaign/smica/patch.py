"""Where a SMICA run looks: its geometry, the hits of its channels, and the window that they share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcfg.arrays import BoolArray, FloatArray
from hpcfg.campaign.geometry import Geometry, cut_unobserved
from hpcfg.campaign.inputs import reduced_mask
from hpcfg.errors import InputError
from hpcfg.files.maps import SkyMap, read_frame, read_hits, read_nside
from hpcfg.files.schema import Patch, SmicaRun
from hpcfg.sky.patch import FAINTEST_HITS, analysis_window, scan_hits
from hpcfg.sphere.masks import apodize, directions, sharp_cuts
from hpcfg.sphere.resample import frame_change, resample_hits

FINEST_NSIDE = 2048


@dataclass(frozen=True)
class Coverage:
    """Full maps in the run's geometry."""

    patch: Patch
    geometry: Geometry
    hits: FloatArray  # that weight the pixels
    own_hits: dict[int, FloatArray]  # by channel
    mask: FloatArray

    @classmethod
    def of(cls, run: SmicaRun) -> Self:
        patch = run.patch or Patch()
        own = {at: read_hits(table.hits, run.maps) for at, table in enumerate(run.channel) if table.hits}
        common = read_hits(patch.hits, run.maps) if patch.hits else None
        geometry = _geometry(run, patch, common or next(iter(own.values()), None))

        def conformed(hits: SkyMap) -> FloatArray:
            return resample_hits(hits.values, geometry.nside, geometry.rotation(hits))

        own_hits = {at: conformed(each) for at, each in own.items()}
        if common:
            hits = conformed(common)
        elif patch.latitude_deg is not None:
            hits = geometry.galactic_cut(patch.latitude_deg)
        elif own and len(own) == len(run.channel):
            hits = _combined(list(own_hits.values()), [table.depth_uk_arcmin for table in run.channel])
        else:
            hits = _scanned(patch, geometry)
        mask = reduced_mask(patch.mask, run.maps, geometry) if patch.mask else np.ones_like(hits)
        return cls(patch, geometry, hits, own_hits, mask)

    def window(self, observed: BoolArray) -> tuple[FloatArray, int]:
        """Given the pixels that have data; with the number of those in the patch that have none."""
        scanned = np.all([each >= FAINTEST_HITS for each in (self.hits, *self.own_hits.values())], axis=0)
        _, cut_pixels = cut_unobserved(scanned & (self.mask > 0), observed)
        # What the mask cuts has the mask's narrower taper, whether or not the maps are blank there.
        window = analysis_window(self.hits * (scanned & (observed | (self.mask == 0))), self.patch.apodize_deg)
        if self.patch.mask:
            window *= self.mask * apodize(~sharp_cuts(self.mask), self.patch.mask_apodize_deg)
        return window, cut_pixels


def _geometry(run: SmicaRun, patch: Patch, hits: SkyMap | None) -> Geometry:
    frame, files = (
        hits.frame if hits else "equatorial" if patch.latitude_deg is None else "galactic",
        run.observed or run.foregrounds,
    )
    if patch.mask and run.observed:
        # Resampling would spread each source beyond its hole, so the maps stay as they are where they can.
        native = min(FINEST_NSIDE, *map(read_nside, files))
        run = run.model_copy(update={"nside": run.nside or native})
        frame = read_frame(files[0], run.maps) or frame
    return Geometry.choose(run, frame, run.fit.bin_edges[-1] - 1, files)


def _combined(hits: list[FloatArray], depths: list[float]) -> FloatArray:
    """The inverse variance of the channels' weighted mean, peaking at 1."""
    with np.errstate(divide="ignore"):
        combined = 1 / np.average(1 / np.array(hits), axis=0, weights=np.power(depths, -2.0))
    return combined / (combined.max() or 1)


def _scanned(patch: Patch, geometry: Geometry) -> FloatArray:
    centres = directions(geometry.nside)
    if (rotation := frame_change(geometry.known_frame("the scan"), "equatorial")) is not None:
        centres = rotation.as_matrix() @ centres
    hits = scan_hits(
        centres,
        centre_deg=(patch.ra_deg, patch.dec_deg),
        field_of_view_deg=patch.field_of_view_deg,
        scan_deg=patch.scan_deg,
    )
    if not hits.any():
        raise InputError("the scan covers no pixel; widen patch.field_of_view_deg")
    return hits
