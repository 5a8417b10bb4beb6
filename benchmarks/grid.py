"""The SMICA paper's 28 cells, from maps to posteriors."""

from time import process_time

import jax
import numpy as np
from blackjax.diagnostics import effective_sample_size
from sampling import with_paper
from simulation import calibrated, with_healpy
from timing import Row, duration, fastest

from hpcfg.campaign.smica.plan import plan_smica
from hpcfg.campaign.smica.study import calibrate
from hpcfg.files.runfile import load_run
from hpcfg.files.schema import SmicaRun

WARMUP_SHARE = 0.5  # of the baseline's steps; only the rest is lengthened for more samples


def rows():
    """One realization is timed, after another that compiles. Both sides simulate the calibration too."""
    plan = plan_smica(load_run(SmicaRun, "smica-cmbs4"))
    study, run = calibrated(plan), plan.run
    study.realize([0])
    start = process_time()
    (record,) = study.realize([1])
    ours, calibrations = process_time() - start, run.calibration_realizations / run.realizations
    ours += calibrations * fastest(lambda: calibrate(plan, 0), repeats=2)[0]

    per_channel = fastest(lambda: with_healpy(plan), repeats=1)[0] / len(plan.survey.channels)
    observations = {cell.observation: len(plan.bands[cell.bands]) for cell in plan.cells}
    as_run = equal = per_channel * (sum(observations.values()) + calibrations * len(plan.survey.channels))
    compiled = set()
    for cell in plan.cells:
        covariance, ess = (record[f"cells/{cell.name}/{key}"] for key in ("covariance", "ess"))
        bands, n_fg = study.band_powers(cell.bands, covariance, cell.choice)
        with jax.enable_x64():
            if (cell.bands, n_fg) not in compiled:
                compiled.add((cell.bands, n_fg))
                with_paper(bands, n_fg, 0)
            start = process_time()
            draws = with_paper(bands, n_fg, 1)
            seconds = process_time() - start
        # A stuck chain would need no end of time, so it is credited with a twentieth of its draws at least.
        lengthening = ess / np.fmax(float(effective_sample_size(draws)), draws.size / 20)
        as_run, equal = as_run + seconds, equal + seconds * (WARMUP_SHARE + (1 - WARMUP_SHARE) * lengthening)
    for label, theirs in {"at equal ESS": equal, "with the baseline's one chain of 1000 draws": as_run}.items():
        yield Row(
            f"A realization of the 28-cell grid, {label}",
            duration(ours),
            duration(theirs),
            f"{theirs / ours:.0f}x",
            "",
        )
