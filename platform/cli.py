"""The commands. Each imports its work only when it runs, so that `--help` is quick."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import unshaken
from ensembling.errors import InputError
from platform.blend_command import blend_command

app = typer.Typer(
    help="Search hyperparameters on Ray, blend the trials, and estimate the private score.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"unshaken {unshaken.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def search(
    spec: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped space.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="The data's folder.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go. [default: runs/NAME]")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Wall time in all, such as 10m or 1h30m.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The most trials in all.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the spec. Repeatable."),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="A running Ray cluster, or `auto`.")
    ] = None,
) -> None:
    """Search and then blend. The same command again resumes."""
    started = time.monotonic()
    from platform.searching import search

    search(
        spec,
        data=data,
        out=out,
        budget=budget,
        trials=trials,
        set=overrides or (),
        address=address,
        started=started,
    )


app.command("blend")(blend_command)


@app.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    train: Annotated[int, typer.Option(help="Labelled samples.")] = 6000,
    test: Annotated[int, typer.Option(help="Test samples.")] = 3000,
    seed: int = 0,
) -> None:
    """Write simulated gravitational-wave data in the G2Net competition's layout."""
    from platform.mistakes import validated
    from trainables.simulation.kaggle_layout import write_kaggle_layout
    from trainables.simulation.observations import Simulation

    sizes = {"train": train, "test": test, "seed": seed}
    write_kaggle_layout(validated(Simulation, sizes, "--"), folder)
    print(f"Wrote {train:,} training and {test:,} test samples, all simulated, to {folder}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="unshaken")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
