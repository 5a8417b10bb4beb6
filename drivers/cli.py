"""The hpcfg command. Drivers load only when they run, so that --help is instant."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from hpcfg.campaign.command import PURPOSES, Driver, campaign_command, default_folder, overrides_option
from hpcfg.errors import BAD_INPUT, InputError, complain
from hpcfg.presets import preset_names, preset_text


def load_driver(campaign: str) -> Driver:
    return import_module(f".{campaign}", __package__).campaign


@contextmanager
def one_line_errors() -> Iterator[None]:
    """For the commands that do not start MPI."""
    try:
        yield
    except (InputError, OSError) as error:
        complain(str(error))
        sys.exit(BAD_INPUT)


@click.group()
@click.version_option(package_name="hpcfg")
def main() -> None:
    """CMB B-mode campaigns. Each runs alone, under mpiexec or under srun."""


for name in PURPOSES:
    main.add_command(campaign_command(name, partial(load_driver, name)))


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


@main.command()
@click.argument("run")
@overrides_option
def prepare(run: str, overrides: tuple[str, ...]) -> None:
    """Fill the caches that RUN needs, outside an allocation."""
    from hpcfg.campaign.rehearsal import fill_caches
    from hpcfg.files.cache import cache_folder
    from hpcfg.files.runfile import campaign_of
    from hpcfg.parallel.world import World

    world = World.join()
    with world.guard():
        campaign = world.on_root(lambda: campaign_of(run))
        world.on_root(lambda: fill_caches(campaign, load_driver(campaign), run, overrides))
        world.on_root(lambda: click.echo(f"The inputs are good, and the cache is ready: {cache_folder()}"))


@main.command()
@click.argument("folder", type=Path, metavar="DIR")
def status(folder: Path) -> None:
    """Show the progress of a running, stopped or finished campaign."""
    from hpcfg.campaign.status import status_lines

    with one_line_errors():
        click.echo("\n".join(status_lines(folder)))


@main.command()
@click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", help="As in a run file.")
def doctor(device: str) -> None:
    """Show what each rank sees: MPI, HDF5, cores and GPU."""
    from hpcfg.parallel.world import World

    world = World.join()
    with world.guard():
        from hpcfg.parallel.doctor import examine

        examine(world, device)


@main.command()
@click.argument("run")
@click.option("--out", type=Path, metavar="DIR", help="Output folder.  [default: runs/NAME_OF_RUN-scaling]")
@overrides_option
def scaling(run: str, out: Path | None, overrides: tuple[str, ...]) -> None:
    """Time RUN on 1, 2, 4, ... of the ranks that this is started with.

    One rank has to do all of RUN, so shorten it with --set realizations=N.
    """
    from hpcfg.parallel.world import World

    world = World.join()
    with world.guard():
        from hpcfg.campaign.scaling import measure_scaling
        from hpcfg.files.runfile import campaign_of

        campaign, folder = world.on_root(lambda: campaign_of(run)), out or default_folder(run, "-scaling")
        measure_scaling(world, campaign, load_driver(campaign), run, overrides, folder)


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("--most", default=20, show_default=True, help="Give up after this many restarts.")
@click.argument("command", nargs=-1, required=True)
def requeue(most: int, command: tuple[str, ...]) -> None:
    """Run COMMAND in a Slurm job, and requeue if a signal stops it."""
    from hpcfg.parallel.slurm import run_requeuing

    with one_line_errors():
        sys.exit(run_requeuing(command, most=most))
