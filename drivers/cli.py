"""The hpcfg command. Drivers load only when they run, so that --help is instant."""

from importlib import import_module
from pathlib import Path

import click

from hpcfg.campaign.command import campaign_command
from hpcfg.presets import preset_names, preset_text


@click.group()
@click.version_option(package_name="hpcfg")
def main() -> None:
    """CMB B-mode campaigns. Each runs alone, under mpiexec or under srun."""


main.add_command(campaign_command("smica", lambda: import_module(".smica", __package__).campaign))
main.add_command(campaign_command("biposh", lambda: import_module(".biposh", __package__).campaign))


@main.command()
@click.argument("preset", required=False, type=click.Choice(preset_names()), metavar="[PRESET]")
def init(preset: str | None) -> None:
    """Print a commented run file, or list the presets."""
    if preset:
        click.echo(preset_text(preset), nl=False)
        return
    for name in preset_names():
        click.echo(f"{name:<18}{preset_text(name).splitlines()[0].lstrip('# ')}")


@main.command()
@click.argument("folder", type=Path, metavar="DIR")
def report(folder: Path) -> None:
    """Redraw the report, the maps and the summary from results.h5."""
    from hpcfg.parallel.world import World
    from hpcfg.report import publish

    world = World.join()
    with world.guard():
        world.on_root(lambda: click.echo(publish(folder)))
