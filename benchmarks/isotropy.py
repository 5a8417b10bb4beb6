"""The BipoSH estimators, and one whole simulation."""

import ducc0
import healpy as hp
import numpy as np
from timing import Row, beside_floor, duration, fastest, transform_share

from hpcfg.biposh import Estimator
from hpcfg.campaign.biposh.plan import plan_biposh
from hpcfg.campaign.biposh.tasks import Simulator
from hpcfg.files.runfile import load_run
from hpcfg.files.schema import BiposhRun
from hpcfg.sphere.alm import draw_alm


def pair(lmax):
    total_cl = 1 + (30 / np.arange(1, lmax + 2)) ** 2
    return total_cl, draw_alm(np.random.default_rng(0), np.array([total_cl, total_cl]))


def weighted(ell, taper, max_L):
    """Counted in ducc0 syntheses on its grid."""
    (total_cl, alm), degree = pair(ell[1]), 2 * ell[1] + max_L
    estimator = Estimator("P", total_cl, ell=ell, taper=taper, max_L=max_L)
    grid = np.empty((1, degree // 2 + 1, ducc0.fft.good_size(degree + 1, True)))

    def ten_syntheses():
        for _ in range(10):
            ducc0.sht.synthesis_2d(alm=alm[:1], map=grid, lmax=ell[1], spin=0, geometry="GL")

    ours, ten = fastest(lambda: estimator(*alm), ten_syntheses)
    floor = ours * transform_share(lambda: estimator(*alm))
    label = f"P, ell {ell[0]}-{ell[1]}, max_L {max_L}"
    return Row(
        label,
        duration(ours),
        f"{duration(ten / 10)} a synthesis",
        f"{10 * ours / ten:.0f} syntheses",
        duration(floor),
    )


def simulation(label, *overrides):
    simulator = Simulator(plan_biposh(load_run(BiposhRun, "biposh-demo", overrides)))
    return beside_floor(f"One BipoSH simulation, {label}", lambda: simulator(0))


def discs(top, nside):
    """The baseline's maps and discs are made beforehand, and it is timed on every 16th disc."""
    (_, alm), patches = pair(top), np.abs(hp.pix2vec(8, np.arange(768))[2]) > 0.6
    estimator = Estimator("discs", ell=(40, top), taper=20, patches=patches)
    maps = [hp.alm2map(hp.almxfl(each, np.arange(top + 1) >= 40), nside) for each in alm]
    cosines = np.transpose(hp.pix2vec(8, np.flatnonzero(patches)[::16])) @ hp.pix2vec(
        nside, np.arange(maps[0].size)
    )
    windows = np.sin(np.pi / 2 * np.clip((13.3 - np.degrees(np.arccos(cosines))) / 2, 0, 1)) ** 2

    def with_healpy():
        return [hp.anafast(w * maps[0], w * maps[1], lmax=top, iter=0) / np.mean(w**2) for w in windows]

    np.testing.assert_allclose(estimator.local_spectra(*alm)[::16], with_healpy(), atol=0.02)
    ours, some = fastest(lambda: estimator.local_spectra(*alm), with_healpy, repeats=3)
    theirs, floor = (
        some * patches.sum() / len(windows),
        ours * transform_share(lambda: estimator.local_spectra(*alm)),
    )
    return Row(
        f"Local spectra on {patches.sum()} discs, to ell {top}",
        duration(ours),
        duration(theirs),
        f"{theirs / ours:.0f}x",
        duration(floor),
    )


def rows():
    for case in [((40, 370), 50, 64), ((20, 150), 20, 32), ((100, 1000), 50, 96)]:
        yield weighted(*case)
    yield simulation("ell 40-370", "estimator.ell=[40, 370]", "mask.latitude_deg=37")
    yield simulation(
        "ell 30-150, 80% of the sky",
        "estimator.ell=[30, 150]",
        "estimator.taper=20",
        "estimator.max_L=32",
        "mask.latitude_deg=12",
    )
    yield discs(370, 256)
    yield discs(180, 128)
