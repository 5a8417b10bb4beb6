"""P for one pair of maps, counted in ducc0 syntheses on its grid."""

import ducc0
import numpy as np
from timing import fastest

from hpcfg.biposh import Estimator
from hpcfg.sphere.alm import draw_alm


def row(ell, taper, max_L):
    total_cl = 1 + (30 / np.arange(1, ell[1] + 2)) ** 2
    alm = draw_alm(np.random.default_rng(0), np.array([total_cl, total_cl]))
    estimator = Estimator("P", total_cl, ell=ell, taper=taper, max_L=max_L)
    degree = 2 * ell[1] + max_L
    grid = np.empty((1, degree // 2 + 1, ducc0.fft.good_size(degree + 1, True)))

    def ten_syntheses():
        for _ in range(10):
            ducc0.sht.synthesis_2d(alm=alm[:1], map=grid, lmax=ell[1], spin=0, geometry="GL")

    ours, ten = fastest(lambda: estimator(*alm), ten_syntheses)
    label = f"P, ell {ell[0]}-{ell[1]}, max_L {max_L}"
    return label, f"{1e3 * ours:.0f} ms", f"{100 * ten:.2f} ms a synthesis", f"{10 * ours / ten:.0f} syntheses"


def rows():
    return (row(*case) for case in [((40, 370), 50, 64), ((20, 150), 20, 32), ((100, 1000), 50, 96)])
