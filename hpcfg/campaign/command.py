"""The command line that both campaigns share. It imports nothing heavy until it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Driver = Callable[[Any], None]

PURPOSES = {
    "smica": "Infer r from maps at several frequencies.",
    "biposh": "Map foreground power from two splits.",
}

overrides_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override one key of RUN."
)


def default_folder(run: str, suffix: str = "") -> Path:
    return Path("runs", Path(run).stem + suffix)


def campaign_command(name: str, load_driver: Callable[[], Driver]) -> click.Command:
    """The command that starts a job from a run file, and hands it to the driver."""

    @click.command(name, help=f"{PURPOSES[name]}\n\nRUN is a TOML file, or a preset that `hpcfg init` lists.")
    @click.argument("run")
    @click.option("--out", type=Path, metavar="DIR", help="Output folder.  [default: runs/NAME_OF_RUN]")
    @overrides_option
    @click.option("--dry-run", is_flag=True, help="Check the inputs, time a few tasks and leave DIR alone.")
    def command(run: str, out: Path | None, overrides: tuple[str, ...], dry_run: bool) -> None:
        from hpcfg.parallel.signals import heed_warnings
        from hpcfg.parallel.world import World

        world = World.join()
        if not dry_run:
            heed_warnings(speak=world.is_root)
        with world.guard():
            from hpcfg.campaign.job import Job

            job: Job[Any] = Job.start(world, name, run, overrides, out or default_folder(run))
            if dry_run:
                from hpcfg.campaign.rehearsal import rehearse

                world.on_root(lambda: rehearse(job, load_driver()))
                return
            try:
                load_driver()(job)
            finally:
                job.close()

    return command
