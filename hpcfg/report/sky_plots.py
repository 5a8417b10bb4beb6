"""HEALPix maps as pictures, with longitude rising to the left."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import healpy as hp
import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcfg.arrays import FloatArray

Scale = Literal["signed", "from zero", "linear"]

WIDEST_PATCH_DEG = 180  # anything wider is drawn on the whole sky
AXIS_NAMES = {"equatorial": ("RA", "Dec"), "galactic": ("l", "b")}


class Panel(NamedTuple):
    values: FloatArray  # a full RING map, NaN where there is nothing to show
    label: str  # with units
    scale: Scale = "linear"


def sky_figure(panels: Sequence[Panel], frame: str | None, columns: int = 2) -> Figure:
    """Panels that all show the part of the sky that the first one covers."""
    nside = hp.get_nside(panels[0].values)
    longitude, latitude = hp.pix2ang(nside, np.flatnonzero(np.isfinite(panels[0].values)), lonlat=True)
    middle = np.degrees(np.angle(np.exp(1j * np.radians(longitude)).mean()))
    longitude = (longitude - middle + 180) % 360 - 180 + middle
    whole_sky = np.ptp(longitude) > WIDEST_PATCH_DEG
    x, y = np.linspace(-180, 180, 600), np.linspace(-90, 90, 300)
    if not whole_sky:
        x = np.linspace(longitude.min() - 2, longitude.max() + 2, x.size)
        y = np.linspace(max(latitude.min() - 2, -90), min(latitude.max() + 2, 90), y.size)
    pixels = hp.ang2pix(nside, *np.meshgrid(x, y), lonlat=True)
    names = AXIS_NAMES.get(frame or "", ("longitude", "latitude"))

    rows, columns = -(-len(panels) // columns), min(len(panels), columns)
    figure = Figure((min(5 * columns, 11), 3.3 * rows), layout="constrained")
    for position, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, position, projection="mollweide" if whole_sky else None)
        image, (norm, colours) = panel.values[pixels], _colours(panel)
        if whole_sky:
            axes.pcolormesh(-np.radians(x), np.radians(y), image, norm=norm, cmap=colours)
            axes.set_xticks(np.radians([-120, -60, 0, 60, 120]), ["120°", "60°", "0°", "300°", "240°"])
            axes.set_yticks(np.radians([-60, -30, 0, 30, 60]))
            axes.tick_params(labelsize=8)
            axes.grid(alpha=0.3)
        else:
            axes.pcolormesh(x, y, image, norm=norm, cmap=colours)
            axes.set(xlim=(x[-1], x[0]), xlabel=f"{names[0]} [deg]", ylabel=f"{names[1]} [deg]")
        axes.set_facecolor("0.88")
        figure.colorbar(
            axes.collections[0],
            ax=axes,
            location="top",
            shrink=0.8,
            aspect=30,
            label=panel.label,
            ticks=MaxNLocator(5),
        )
    return figure


def _colours(panel: Panel) -> tuple[Normalize, str]:
    values = panel.values[np.isfinite(panel.values)]
    if panel.scale == "signed":
        limit = np.quantile(np.abs(values), 0.995)
        return Normalize(-limit, limit), "RdBu_r"
    low, high = np.quantile(values, [0.002, 0.995])
    return Normalize(0 if panel.scale == "from zero" else low, high), "viridis"
