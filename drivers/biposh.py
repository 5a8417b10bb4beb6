"""Map foreground power: plan, simulate, reduce, write."""

from functools import partial

from hpcfg.campaign.biposh_plan import plan_biposh
from hpcfg.campaign.biposh_tasks import SIMULATION_STAGE, Simulator, reduce_biposh, simulated_maps
from hpcfg.campaign.command import campaign_command
from hpcfg.campaign.job import Job
from hpcfg.files.schema import BiposhRun
from hpcfg.parallel.moments import moments_on_root


def campaign(job: Job[BiposhRun]) -> None:
    plan = job.prepare(plan_biposh)
    job.scatter(SIMULATION_STAGE, job.run.realizations, Simulator(plan))
    simulated = moments_on_root(job.world, job.run.realizations, partial(simulated_maps, plan, job.ledger))
    job.finish(lambda: reduce_biposh(plan, simulated))


if __name__ == "__main__":
    campaign_command("biposh", lambda: campaign)()
