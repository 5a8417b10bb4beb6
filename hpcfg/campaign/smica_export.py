"""One simulated realization as observed maps, with the run file that analyses them."""

from pathlib import Path

import numpy as np

from hpcfg.campaign.smica_plan import SmicaPlan
from hpcfg.campaign.smica_tasks import cmb_and_noise, cmb_of
from hpcfg.files.maps import write_map
from hpcfg.files.runfile import dump_run
from hpcfg.files.schema import ChannelTable, MapFile, Output


def export_realization(plan: SmicaPlan, index: int, folder: Path) -> None:
    """Write observed/CELL_INDEX/ for every cell."""
    survey, cmb = plan.survey, cmb_of(plan, index)
    for cell in plan.cells:
        target = folder / "observed" / f"{cell.name}_{index}"
        target.mkdir(parents=True, exist_ok=True)
        tables = []
        for position, channel in enumerate(plan.bands[cell.bands]):
            at_r = dict(zip(plan.run.cmb.r, cmb_and_noise(plan, index, cmb, channel), strict=True))
            q, u = survey.grid.embed(
                np.where(survey.hits > 0, at_r[cell.r] + plan.foreground_maps[channel], np.nan)
            )
            settings = survey.channels[channel]
            path = target / f"sky{position}_{settings.frequency_ghz:03g}.fits"
            columns, cards = {"Q_STOKES": q, "U_STOKES": u}, {"SKY": plan.sky_description}
            write_map(path, columns, units="uK_CMB", frame=plan.geometry.frame, cards=cards)
            tables.append(ChannelTable(**vars(settings), map=MapFile(file=Path(path.name))))
        cmb_table = plan.run.cmb.model_copy(update={"r": [cell.r]})
        changes = {"channel": tables, "cmb": cmb_table, "instrument": None, "sky": None, "output": Output()}
        (target / "analyse.toml").write_text(dump_run(plan.run.model_copy(update=changes)), encoding="utf-8")
