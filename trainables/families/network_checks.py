"""Refusing training settings that do not suit each other, or the task."""

from ensembling.errors import InputError
from ensembling.metrics import METRICS
from ensembling.table import Task
from trainables.targets import Classes, target_for
from trainables.training_settings import NetworkSettings


def check_phases(settings: NetworkSettings) -> None:
    if (settings.first_phase.size or settings.second_phase.size) and not hasattr(settings, "size"):
        raise InputError("a phase has a `size`, but this family takes waveforms, which have none.")
    need_inner_rows = {
        "best_epoch.patience": settings.best_epoch.patience,
        "rate_decay.kind: plateau": settings.rate_decay.kind == "plateau",
        "pairs.checkpoints: 3": settings.pairs.epochs and settings.pairs.checkpoints == 3,
    }
    for name, is_on in need_inner_rows.items():
        if is_on and settings.best_epoch.by == "last":
            raise InputError(f"`{name}` needs something to watch. Name it in best_epoch.by.")
    if settings.pairs.balanced + settings.pairs.uniform > 1:
        raise InputError("pairs.balanced and pairs.uniform are shares, and add up to more than 1.")


def check_sampling(settings: NetworkSettings, task: Task) -> None:
    own = settings.sampling
    if (own.balance != "none" or own.resample) and not task.has_one_class_a_row:
        raise InputError(f"`sampling` balances classes, and the task is {task.kind}.")
    if len(own.final_weights) not in (0, len(task.classes)):
        raise InputError(
            f"sampling.final_weights has {len(own.final_weights)} weights, "
            f"and there are {len(task.classes)} classes."
        )
    if own.offline and settings.augment.draw == "one":
        raise InputError("sampling.offline needs `augment.draw: independent`.")


def check_task(settings: NetworkSettings, task: Task) -> None:
    if settings.pretraining.epochs and task.kind != "binary":
        raise InputError(
            "pretraining adds signals to the negative rows, so it needs a binary task, "
            f"and this one is {task.kind}."
        )
    need_classes = {
        "rank_loss.epochs": settings.rank_loss.epochs,
        "hard_positives": settings.hard_positives,
        "pseudo_label.labels: hard": settings.pseudo_label.labels == "hard",
        "best_epoch.by: auc": settings.best_epoch.by == "auc",
        "label_smoothing": settings.label_smoothing,
    }
    for name, is_on in need_classes.items():
        if is_on and not isinstance(target_for(task), Classes):
            raise InputError(f"`{name}` needs classes or labels, and the task is {task.kind}.")
    if (by := settings.best_epoch.by) in METRICS and task.kind not in METRICS[by].kinds:
        raise InputError(f"`best_epoch.by: {by}` cannot judge a task that is {task.kind}.")
