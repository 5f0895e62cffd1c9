"""The commands. Each imports its work only when it runs, so that `--help` is quick."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import unshaken
from ensembling.errors import InputError
from platform.blend_command import blend_command
from platform.s3.verbs import taking_urls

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
def init(
    data: Annotated[str, typer.Argument(help="A folder, a table of files, an .npz, or s3://.")],
    spec: Annotated[
        Path, typer.Option("-o", "--out", metavar="SPEC", help="The spec to write.")
    ] = Path("spec.yaml"),
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="auc, log_loss, accuracy, kappa, f1, rmse, mae or point_f1."
        ),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="The label. Repeat for multi-label.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows that must share a fold.")
    ] = None,
    fold: Annotated[str | None, typer.Option(metavar="COL", help="Folds of your own.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing spec.")] = False,
) -> None:
    """Look at your data, say what it is, and write a spec for it."""
    from platform.initialising import init

    started = init(
        data, spec, metric=metric, label=label or (), group=group, fold=fold, force=force
    )
    print(*started.findings, sep="\n")


@app.command()
def search(
    spec: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped space.")],
    data: Annotated[
        str | None, typer.Option(metavar="DIR", help="The data's folder, or s3://.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder for results, or s3://. [default: runs/NAME]"),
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
    finish: Annotated[
        str | None,
        typer.Option(metavar="CHOICE", help="Run all folds of the best N, a tag, or named trials."),
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Then train the blend's members on all rows.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan, its time and its disk, and stop.")
    ] = False,
) -> None:
    """Search and then blend. The same command again resumes."""
    started = time.monotonic()
    from platform.searching import plan, search

    if dry_run:
        planned = taking_urls(plan)(
            spec, data=data, budget=budget, trials=trials, set=overrides or ()
        )
        print(*planned.lines(), sep="\n")
        return
    taking_urls(search)(
        spec,
        data=data,
        out=out,
        budget=budget,
        trials=trials,
        set=overrides or (),
        address=address,
        finish=finish,
        refit=refit,
        started=started,
    )


app.command("blend")(blend_command)


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="A search's model folder.")],
    inputs: Annotated[list[str], typer.Argument(help="A folder, a table, an array, or files.")],
    out: Annotated[str, typer.Option("-o", "--out", metavar="CSV", help="The file to write.")],
    files: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where a table's files are, if not beside it."),
    ] = None,
) -> None:
    """Predict new files with a saved blend. It needs no network, Ray or MLflow."""
    from trainables.saved_model import predict

    # A file's id is its tidied path, in which a URL would lose a slash.
    names = [name if "://" in name else str(Path(name)) for name in inputs]
    print(f"Wrote {len(taking_urls(predict)(model, names, out, files=files)):,} rows to {out}")


@app.command()
def status(out: Annotated[str, typer.Argument(help="A search's output folder.")]) -> None:
    """Show how a search stands, while it runs or after."""
    from platform.status import print_status, status

    print_status(status(out))


@app.command()
def ui(
    out: Annotated[str, typer.Argument(help="A search's output folder.")],
    port: Annotated[int | None, typer.Option(help="By default 5000, or a free one.")] = None,
) -> None:
    """Open the trials as a leaderboard in the MLflow UI, on this machine only."""
    from platform.ui import serve_until_stopped

    serve_until_stopped(out, port)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from platform.schema import schema_text

    print(schema_text())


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


@app.command()
def compose(
    glyphs: Annotated[Path, typer.Argument(help="A folder of glyphs for each character.")],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    text: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the pages say. By default, nonsense.")
    ] = None,
    train: Annotated[int, typer.Option(help="Labelled pages.")] = 240,
    test: Annotated[int, typer.Option(help="Test pages.")] = 40,
    books: Annotated[int, typer.Option(help="Of the labelled pages. No two share a glyph.")] = 6,
    size: Annotated[int, typer.Option(help="A page's side, in pixels.")] = 256,
    seed: int = 0,
) -> None:
    """Lay glyphs out as pages with boxes, in the Kuzushiji competition's layout."""
    from platform.mistakes import validated
    from trainables.simulation.pages import Composition, compose

    sizes = {"train": train, "test": test, "books": books, "size": size, "seed": seed}
    compose(glyphs, folder, text, validated(Composition, sizes, "--"))
    print(f"Wrote {train:,} training and {test:,} test pages, all composed, to {folder}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="unshaken")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
