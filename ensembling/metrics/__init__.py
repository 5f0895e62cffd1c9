"""The metrics by name. A new one is a subclass of `Metric` and an entry here."""

from collections.abc import Mapping

from ensembling.metrics.auc import Auc
from ensembling.metrics.base import Metric
from ensembling.metrics.f1 import F1
from ensembling.metrics.kappa import Kappa
from ensembling.metrics.point_f1 import PointF1
from ensembling.metrics.row_means import Accuracy, LogLoss, Mae, Rmse

METRICS: Mapping[str, Metric] = {
    metric.name: metric
    for metric in (Auc(), LogLoss(), Accuracy(), Kappa(), F1(), Rmse(), Mae(), PointF1())
}

BUILT_IN = tuple(METRICS)
"""The user's own metrics join `METRICS` as they are loaded."""

__all__ = ["BUILT_IN", "METRICS", "Metric"]
