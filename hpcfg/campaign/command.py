"""The command line that both campaigns share. It imports nothing heavy until it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PURPOSES = {
    "smica": "Infer r from maps at several frequencies.",
    "biposh": "Map foreground power from two splits.",
}


def campaign_command(name: str, load_driver: Callable[[], Callable[[Any], None]]) -> click.Command:
    """The command that starts a job from a run file, and hands it to the driver."""

    @click.command(name, help=f"{PURPOSES[name]}\n\nRUN is a TOML file, or a preset that `hpcfg init` lists.")
    @click.argument("run")
    @click.option("--out", type=Path, metavar="DIR", help="Output folder.  [default: runs/NAME_OF_RUN]")
    @click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override one key of RUN.")
    def command(run: str, out: Path | None, overrides: tuple[str, ...]) -> None:
        from hpcfg.parallel.world import World

        world = World.join()
        with world.guard():
            from hpcfg.campaign.job import Job

            job = Job.start(world, name, run, overrides, out or Path("runs", Path(run).stem))
            load_driver()(job)

    return command
