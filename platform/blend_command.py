"""`unshaken blend`. It imports nothing heavy until it runs, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensembling.errors import InputError, some_of
from ensembling.figures import decimals_for
from platform.s3.urls import shown
from platform.s3.verbs import taking_urls

if TYPE_CHECKING:
    from ensembling.outputs import BlendResult

_MOST_WEIGHTS_SHOWN = 8


def _in_panel(panel: str) -> Any:
    def option(text: str, metavar: str | None = None, *flags: str) -> Any:
        return typer.Option(
            *flags, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
        )

    return option


_members, _labels = _in_panel("Members"), _in_panel("Labels, for members without a search")
_fit, _board = _in_panel("The blend"), _in_panel("The leaderboard")

Text = str | None
Texts = list[str] | None
Count = int | None


def blend_command(
    folder: Annotated[
        Text, typer.Argument(metavar="[OUT]", help="A search's output folder.", show_default=False)
    ] = None,
    members: Annotated[
        Texts, _members("Names, patterns, a tag, an MLflow filter or a compare URL.", "CHOICE")
    ] = None,
    oof: Annotated[Text, _members("A folder of out-of-fold files, one a model.", "DIR")] = None,
    test: Annotated[Text, _members("Their test files, if in another folder.", "DIR")] = None,
    searches: Annotated[
        Texts, _members("Another search's folder. Repeatable.", "OUT", "--with")
    ] = None,
    experiment: Annotated[Texts, _members("An MLflow experiment. Repeatable.", "NAME")] = None,
    tracking_uri: Annotated[Text, _members("The MLflow store, without a search.", "URI")] = None,
    check_folds: Annotated[bool | None, _members("Refuse members with different folds.")] = None,
    target: Annotated[Text, _labels("A table: id, label, and perhaps fold, group.", "CSV")] = None,
    metric: Annotated[
        Text,
        _labels(
            "auc, log_loss, accuracy, kappa, f1, rmse, mae, point_f1 or FILE.py:function.", "NAME"
        ),
    ] = None,
    out: Annotated[Text, _labels("Where to write the results.", "DIR")] = None,
    sample_submission: Annotated[Text, _labels("The submission's layout.", "CSV")] = None,
    id_column: Annotated[Text, _labels("The ids' column.", "COL", "--id")] = None,
    label: Annotated[Texts, _labels("The label's column. Repeat for multi-label.", "COL")] = None,
    fold: Annotated[Text, _labels("The folds' column.", "COL")] = None,
    group: Annotated[Text, _labels("The groups' column.", "COL")] = None,
    weight: Annotated[Text, _labels("The column of sample weights.", "COL")] = None,
    method: Annotated[Text, _fit("auto (the default), all, or a blender.", "NAME")] = None,
    candidate: Annotated[Texts, _fit("Another blender for auto. Repeatable.", "NAME")] = None,
    inputs: Annotated[Text, _fit("auto, logits, probabilities or ranks.", "SCALE")] = None,
    max_members: Annotated[Count, _fit("The most members to use.", "N")] = None,
    max_predict_ms: Annotated[
        float | None, _fit("The most time that predicting a row may take.", "MS")
    ] = None,
    thresholds: Annotated[Text, _fit("For kappa and F1: fitted or fixed.", "HOW")] = None,
    temperature: Annotated[bool | None, _fit("For log loss: fit a temperature.")] = None,
    steps: Annotated[Count, _fit("Picks in greedy selection (25).", "N")] = None,
    evaluations: Annotated[Count, _fit("Tries for CMA-ES and SciPy (2000).", "N")] = None,
    seed: Annotated[Count, _fit("Seeds the blenders and the draws (0).", "N")] = None,
    public_share: Annotated[float | None, _board("The public share (0.3).", "SHARE")] = None,
    public_score: Annotated[
        Texts, _board("A score seen there; without a name, the blend's.", "[NAME=]SCORE")
    ] = None,
    test_size: Annotated[Count, _board("The test set's rows.", "N")] = None,
    draws: Annotated[Count, _board("Simulated leaderboards (1000).", "N")] = None,
) -> None:
    """Blend a search's trials, MLflow runs or prediction files, and estimate the private score."""
    destination = folder or out
    if destination is None or (folder and out):
        raise InputError(
            "Give one folder: `unshaken blend OUT` for a search, or"
            " `unshaken blend --oof DIR --target CSV --metric NAME --out DIR` for files."
        )
    from platform.blending import blend

    pairs = (text.rpartition("=") for text in public_score or ())
    result = taking_urls(blend)(
        destination,
        members=members,
        oof=oof,
        test=test,
        with_searches=searches,
        experiments=experiment,
        tracking_uri=tracking_uri,
        check_folds=check_folds,
        target=target,
        metric=metric,
        sample_submission=sample_submission,
        id_column=id_column,
        label=label,
        fold=fold,
        group=group,
        weight=weight,
        method=method,
        candidates=candidate or None,
        inputs=inputs,
        max_members=max_members,
        max_predict_ms=max_predict_ms,
        thresholds=thresholds,
        temperature=temperature,
        steps=steps,
        evaluations=evaluations,
        seed=seed,
        public_share=public_share,
        public_scores={name or "blend": score for name, _, score in pairs} or None,
        test_size=test_size,
        draws=draws,
    )
    print_result(result)


def print_result(result: BlendResult) -> None:
    """As plain text, so that no name is ever taken for markup."""
    decimals = decimals_for(result.interval)

    def figure(value: float) -> str:
        return f"{value:.{decimals}f}"

    def span(ends: tuple[float, float]) -> str:
        return f"{figure(ends[0])} to {figure(ends[1])}"

    if len(result.methods) > 1:
        print(f"\n  {'method':<15}{'cross-fitted':>14}{'in sample':>14}{'members':>9}")
        for name, one in result.methods.items():
            scores = f"{figure(one['score']):>14}{figure(one['in_sample']):>14}"
            print(f"{'*' if name == result.method else ' '} {name:<15}{scores}{one['members']:>9}")
    weights = [f"{name} {weight:.2f}" for name, weight in result.members.items()]
    with_choice = ", the choice of method included" if len(result.methods) > 1 else ""
    lines = {
        f"Blend {result.metric}": f"{figure(result.score)}, cross-fitted{with_choice}",
        "90% interval": f"{span(result.interval)}, for the private score",
        "Best single": f"{figure(result.best_single)}, {result.best_single_name}",
    }
    for where, score in (("holdout", result.holdout_score), ("test labels", result.solution_score)):
        if score is not None:
            lines[f"On the {where}"] = f"{figure(score)} (the estimate is {figure(result.score)})"
    for entry in result.leaderboard:
        if entry.given_public and entry.public_score is not None:
            given = f"{span(entry.given_public)}, given {figure(entry.public_score)} in public"
            lines[f"Private, {entry.name}"] = given
    lines["Members"] = some_of(weights, _MOST_WEIGHTS_SHOWN)
    if len(result.leaderboard) > 2 and result.out / "submission.csv" in result.files:
        lines["Two finals"] = " and ".join(result.finals)
    lines["Files"] = f"{shown(result.out)}: {', '.join(file.name for file in result.files)}"
    width = max(map(len, lines))
    print("", *(f"{name:<{width}}  {text}" for name, text in lines.items()), sep="\n")
    for note in result.notes:
        print(f"Note: {note}")
