"""Files in the layout of Planck's 353 GHz year maps and Galactic masks, made with healpy and astropy alone.

`python tests/planck_files.py FOLDER NSIDE` writes them under the names that biposh-planck reads.
"""

import sys
from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits
from support import gaussian_alm

MAPS = [f"HFI_SkyMap_353_2048_R2.02_year-{year}.fits" for year in (1, 2)]
MASKS = "HFI_Mask_GalPlane-apo0_2048_R2.00.fits"
DUST_SLOPE, DUST_BB, DUST_EE = -2.4, 25, 50  # D_80 in uK^2 where the amplitude is 1
DEPTH_UK_ARCMIN, ELL_KNEE = 600, 25
PERCENTAGES = (20, 40, 60, 70, 80, 90, 97, 99)


def power_law(d_80, lmax):
    ell = np.arange(lmax + 1.0)
    return d_80 * 2 * np.pi / (80 * 81) * (np.maximum(ell, 2) / 80) ** DUST_SLOPE * (ell >= 2)


def dust_amplitude(nside):
    x, y, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    return np.float32(0.7 * np.exp(0.5 * np.sin(5 * x + 1) * np.cos(4 * y)) / np.hypot(z, 0.15))


def noise_window(ell):
    return 1 + (ELL_KNEE / np.maximum(ell, 2)) ** 2


def write_table(path, name, nside, columns):
    """`columns` are (name, unit, RING values)."""
    ring = hp.nest2ring(nside, np.arange(12 * nside**2))
    table = np.empty(ring.size, [(column, values.dtype.newbyteorder(">")) for column, _, values in columns])
    for column, _, values in columns:
        table[column] = values[ring]
    hdu = fits.BinTableHDU(table, name=name)
    for column, unit, _ in columns:
        hdu.columns[column].unit = unit
    cards = {"PIXTYPE": "HEALPIX", "ORDERING": "NESTED", "COORDSYS": "GALACTIC", "INDXSCHM": "IMPLICIT"}
    hdu.header.update(cards, NSIDE=nside, BAD_DATA=-1.6375e30, POLCCONV="COSMO")
    hdu.writeto(path, overwrite=True)


def write_planck_files(folder, nside, depth_uk_arcmin=DEPTH_UK_ARCMIN):
    """Modulated dust with I = 5 B, under noise that is deepest at the ecliptic poles and has a knee."""
    lmax, amplitude = min(2 * nside, 600), dust_amplitude(nside)
    e, b = gaussian_alm(1, power_law(DUST_EE, lmax)), gaussian_alm(2, power_law(DUST_BB, lmax))
    sky = amplitude * np.float32(hp.alm2map([5 * b, e, b], nside))
    towards_pole = np.dot(hp.ang2vec(96.4, 29.8, lonlat=True), hp.pix2vec(nside, np.arange(amplitude.size)))
    hits = np.float32(1 / np.sqrt(1.02 - towards_pole**2))
    variance = np.float32((1e-6 * depth_uk_arcmin / hp.nside2resol(nside, arcmin=True)) ** 2) / hits
    excess = (noise_window(np.arange(lmax + 1)) - 1) * hp.nside2pixarea(nside)
    for year, name in enumerate(MAPS):
        unit = np.random.default_rng(year).standard_normal((3, hits.size), np.float32)
        unit[2] = 0.2 * unit[1] + np.sqrt(1 - 0.2**2) * unit[2]
        unit += hp.alm2map([gaussian_alm(10 + 3 * year + field, excess) for field in range(3)], nside)
        unit[0] /= 2
        maps = 1e-6 * sky + np.sqrt(variance) * unit
        maps[:, [0, hits.size // 2]] = -1.6375e30
        columns = [(f"{stokes}_STOKES", "Kcmb", values) for stokes, values in zip("IQU", maps, strict=True)]
        columns.append(("HITS", None, np.int32(100 * hits)))
        shares = {"II": 0.25, "IQ": 0, "IU": 0, "QQ": 1, "QU": 0.2, "UU": 1}
        columns += [(f"{pair}_COV", "Kcmb^2", share * variance) for pair, share in shares.items()]
        write_table(folder / name, "FREQ-MAP", nside, columns)
    limits = np.percentile(amplitude[::17], PERCENTAGES)
    masks = [
        (f"GAL{kept:03d}", None, np.uint8(amplitude < limit))
        for kept, limit in zip(PERCENTAGES, limits, strict=True)
    ]
    write_table(folder / MASKS, "GAL-MASK", nside, masks)


if __name__ == "__main__":
    write_planck_files(Path(sys.argv[1]), int(sys.argv[2]))
