"""Masks, hits and covariances come in the same layouts as sky maps, and public files read or name a key."""

import healpy as hp
import numpy as np
import pytest
from support import latitude_deg, write_fits

from hpcfg.errors import InputError
from hpcfg.files.bandpass import read_bandpass
from hpcfg.files.maps import NO_DEFAULTS, read_covariance, read_hits, read_mask, read_stokes
from hpcfg.files.responses import read_beam
from hpcfg.files.schema import MapDefaults, MapFile
from hpcfg.files.text import read_columns

SEEN = latitude_deg(16) > 10
HITS = SEEN * np.random.default_rng(0).integers(1, 90, SEEN.size)
VARIANCES = np.array([[2], [3]]) / np.where(SEEN, HITS, np.inf)
KINDS = {
    "mask": (read_mask, [SEEN], ["MASK"], None, SEEN),
    "hits": (read_hits, [HITS], ["HITS"], None, HITS / HITS.max()),
    "covariance": (
        lambda *file: read_covariance(*file, 143),
        VARIANCES,
        ["QQ_COV", "UU_COV"],
        "uK_CMB^2",
        np.where(SEEN, [*VARIANCES, 0 * HITS], np.nan),
    ),
}
LAYOUTS = {
    "clean": {},
    "nested": {"nest": True},
    "float32": {"dtype": np.float32},
    "one pixel per row": {"fits_IDL": False},
    "gzip": {"name": "file.fits.gz"},
    "capital ending": {"name": "FILE.FITS"},
    "partial": {"blank": hp.UNSEEN, "partial": True},
    "partial and nested": {"blank": hp.UNSEEN, "partial": True, "nest": True},
    "UNSEEN in 32 bits": {"blank": hp.UNSEEN, "dtype": np.float32},
    "NaN": {"blank": np.nan},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_layout_reads_the_same(tmp_path, kind, layout):
    (read, values, columns, units, expected), options = KINDS[kind], dict(LAYOUTS[layout])
    values = np.where(SEEN, values, options.pop("blank", 0.0))
    values = [hp.reorder(each, r2n=True) if options.get("nest") else each for each in values]
    path = write_fits(tmp_path / options.pop("name", "file.fits"), values, columns, units, **options)
    np.testing.assert_allclose(read(MapFile(file=path), NO_DEFAULTS).values, expected, rtol=1e-6)


# The factors at 143 GHz are those of test_maps.py.
@pytest.mark.parametrize(
    ("units", "factor"), [("K_CMB^2", 1e-6), ("mk2", 1e-3), ("uK_RJ**2", 0.6047), ("(MJy/sr)^2", 379.9e-6)]
)
def test_variances_take_the_square_of_a_unit(tmp_path, units, factor):
    path = write_fits(tmp_path / "noise.fits", VARIANCES * factor**2, ["QQ_COV", "UU_COV"], units)
    actual = read_covariance(MapFile(file=path), NO_DEFAULTS, 143).values
    np.testing.assert_allclose(actual[:2, SEEN], VARIANCES[:, SEEN], rtol=6e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "band.csv").write_bytes("# in µK\r\nGHz,response\r\n90,0.5\r\n95,1\r\n".encode(encoding))
    np.testing.assert_array_equal(read_columns(tmp_path / "band.csv"), [[90, 95], [0.5, 1]])


def test_every_public_map_reads_as_healpy_reads_it_or_names_its_key(shared_data):
    def sky(source, defaults):
        return read_stokes(source, defaults, 100)

    def variances(source, defaults):
        return read_covariance(source, defaults, 353)

    paths = [
        path for folder in ("so_d1s1", "planck_like", "formats") for path in (shared_data / folder).iterdir()
    ]
    for path in (path for path in paths if path.suffix != ".npz"):
        source, columns = MapFile(file=path), np.atleast_2d(hp.read_map(path, None))
        if "hits" in path.name:
            np.testing.assert_allclose(
                read_hits(source, NO_DEFAULTS).values, columns[0] / columns.max(), rtol=1e-6
            )
        elif "mask" in path.name:  # the one that is not binary follows the hits, and so gives their footprint
            np.testing.assert_array_equal(read_mask(source, NO_DEFAULTS).values, columns[0] > 0)
        else:
            read = variances if "var" in path.name else sky
            np.testing.assert_array_equal(read(source, MapDefaults(units="uK")).values[:2], columns[-2:])
            if "uKcmb" not in path.name:
                with pytest.raises(InputError, match=r"set maps\.units"):
                    read(source, NO_DEFAULTS)
    (masks,) = (path for path in paths if path.suffix == ".npz")
    np.testing.assert_array_equal(
        read_mask(MapFile(file=masks, column="GAL040"), NO_DEFAULTS).values, np.load(masks)["GAL040"]
    )
    with pytest.raises(InputError, match=r"set column to one of .*GAL060"):
        read_mask(MapFile(file=masks), NO_DEFAULTS)


def test_every_public_table_reads_as_numpy_reads_it_and_none_passes_for_a_map(shared_data):
    for path in (shared_data / "pysm_bk").iterdir():
        np.testing.assert_array_equal(read_columns(path), np.loadtxt(path).T[:2])
    for path in (shared_data / "bk15").glob("bandpass_*"):
        frequencies, response = np.loadtxt(path).T
        band = read_bandpass(path)
        np.testing.assert_array_equal(np.interp(band.frequencies_ghz, frequencies, response), band.response)
    for path in (shared_data / "pixwin").iterdir():
        np.testing.assert_allclose(read_beam(path, [30, 200], 300), hp.read_cl(path)[1, :301])
    for path in [*(shared_data / "cls").iterdir(), *(shared_data / "pixwin").iterdir()]:
        with pytest.raises(InputError, match="give a HEALPix map"):
            read_stokes(MapFile(file=path), NO_DEFAULTS, 100)
