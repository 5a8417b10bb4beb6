import healpy as hp
import numpy as np
import pytest

from hpcfg.errors import InputError
from hpcfg.files.bandpass import read_bandpass
from hpcfg.files.responses import read_beam, read_transfer
from hpcfg.sky.bandpass import Bandpass

EDGES, LMAX, ELL = [30, 60, 90], 191, np.arange(301)
POLARIZED = hp.gauss_beam(np.radians(1), 300, pol=True)
BEAM = POLARIZED[:, 2]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{ell} {value}\n" for ell, value in zip(ELL, BEAM, strict=True)),
        "".join(f"{value}\n" for value in BEAM),
        "\ufeff# from Jupiter\r\nell,B_ell,error\r\n" + "".join(f"{n},{BEAM[n]},0.01\r\n" for n in ELL),
        "ell\tbeam\n---\t----\n" + "".join(f"{n}.0\t{BEAM[n]}  # fine\n" for n in ELL[2::2]),
        "".join(f"{n} {BEAM[n]}\n" for n in ELL[:120]),
    ],
    ids=["two columns", "one column", "spreadsheet", "ruled and sparse", "short"],
)
def test_a_beam_is_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "beam.txt").write_bytes(text.encode())
    np.testing.assert_allclose(read_beam(tmp_path / "beam.txt", EDGES, LMAX), BEAM[: LMAX + 1], rtol=1e-3)


def test_of_healpy_s_polarized_beams_the_one_for_b_is_read(tmp_path):
    hp.write_cl(tmp_path / "beam.fits", [0.9 * BEAM, 0.95 * BEAM, BEAM])
    np.testing.assert_allclose(read_beam(tmp_path / "beam.fits", EDGES, LMAX), BEAM[: LMAX + 1])


def test_a_transfer_function_is_of_power_and_may_be_binned(tmp_path):
    (tmp_path / "transfer.csv").write_text("ell,F\n45,0.25\n75,0.81\n")
    amplitude = read_transfer(tmp_path / "transfer.csv", EDGES, LMAX)
    np.testing.assert_allclose(amplitude[[30, 45, 60, 75, LMAX]], np.sqrt([0.25, 0.25, 0.53, 0.81, 0.81]))


@pytest.mark.parametrize(
    ("read", "table", "message"),
    [
        (read_beam, np.c_[ELL, BEAM][:80], "covers ell = 0 to 79"),
        (read_beam, np.c_[ELL, 1e-4 * BEAM], "peaks at 0.0001"),
        (read_beam, np.c_[ELL, BEAM * (ELL < 80)], "reaches zero"),
        (read_beam, POLARIZED, "do not rise"),
        (read_beam, np.c_[ELL, np.where(ELL == 50, np.nan, BEAM)], "not finite"),
        (read_transfer, np.c_[ELL, 100 * BEAM], "share of power"),
        (read_transfer, np.c_[ELL, ELL > 40], "runs from 0 to 1"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused_by_name(tmp_path, read, table, message):
    np.savetxt(tmp_path / "table.txt", table)
    with pytest.raises(InputError, match=rf"table\.txt.*{message}"):
        read(tmp_path / "table.txt", EDGES, LMAX)


@pytest.mark.parametrize(
    "text",
    [
        "90 0.5\n95 1\n100 0.25\n",
        "\ufeff# band\r\nGHz,response\r\n90,0.5\r\n95, 1\r\n100,0.25\r\n\r\n",
        '"nu";"R"\n"100";"0.25"\n"95";"1"\n"90";"0.5"\n',
        "9e1\t.5\t0.1  # edge\n95\t1\t0.1\n100\t0.25\t0.1",
    ],
)
def test_bandpass_tables_read_the_same_however_they_are_saved(tmp_path, text):
    (tmp_path / "band.txt").write_bytes(text.encode())
    assert read_bandpass(tmp_path / "band.txt") == Bandpass((90, 95, 100), (0.5, 1, 0.25))


@pytest.mark.parametrize(
    "text",
    [
        "90;0,5\n95;1,0\n",
        "90,5 0,5\n95,5 1,0\n",
        "9e10 1\n1e11 1\n",
        "GHz response\n",
        "90\n95\n",
        *(f"{gap},0.5\n95,1\n100,0.5\n" for gap in ("NaN", "n/a", "", "#DIV/0!")),
    ],
)
def test_doubtful_bandpass_tables_are_refused(tmp_path, text):
    (tmp_path / "band.txt").write_text(text)
    with pytest.raises(InputError, match=r"band\.txt"):
        read_bandpass(tmp_path / "band.txt")
