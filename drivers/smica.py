"""Infer r: plan, calibrate, simulate and fit, reduce, write."""

from functools import partial

from hpcfg.campaign.command import campaign_command
from hpcfg.campaign.job import Job
from hpcfg.campaign.smica_dataset import fit_dataset
from hpcfg.campaign.smica_export import export_realization
from hpcfg.campaign.smica_plan import plan_smica
from hpcfg.campaign.smica_reduction import FIT_STAGE, reduce_smica, residual_maps
from hpcfg.campaign.smica_tasks import CALIBRATION_FIELDS, Study, calibrate
from hpcfg.files.cache import cache_folder
from hpcfg.files.schema import SmicaRun
from hpcfg.parallel.devices import start_jax
from hpcfg.parallel.moments import moments_on_root


def campaign(job: Job[SmicaRun]) -> None:
    run, world = job.run, job.world
    start_jax(job.share, cache_folder() / "jax")
    if run.band_powers:
        fitted = job.prepare(partial(fit_dataset, source=run.band_powers))
        job.finish(lambda: fitted)
        return
    plan = job.prepare(plan_smica)

    job.scatter("calibrate", run.calibration_realizations, partial(calibrate, plan))
    draws = partial(job.stack, "calibrate", run.calibration_realizations, [CALIBRATION_FIELDS])
    study = world.on_root(lambda: Study.calibrated(plan, draws()[CALIBRATION_FIELDS]))

    job.scatter_batches(FIT_STAGE, run.realizations, partial(study.realize, batch=job.batch))
    for index in sorted(set(run.output.observed_maps))[world.rank :: world.size]:
        export_realization(plan, index, job.folder)

    residuals = moments_on_root(world, run.realizations, partial(residual_maps, plan, job.ledger))
    job.finish(lambda: reduce_smica(study, residuals, partial(job.stack, FIT_STAGE, run.realizations)))


if __name__ == "__main__":
    campaign_command("smica", lambda: campaign)()
