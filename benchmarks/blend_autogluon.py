"""Times AutoGluon's greedy selection, in an environment of its own. Run by `blend_speed.py`."""

import json
import sys
import time

import numpy as np
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

if __name__ == "__main__":
    file, kind, metric, n_steps = sys.argv[1:]
    saved = np.load(file)
    labels, stack = saved["labels"], saved["stack"]
    scorer = get_metric({"auc": "roc_auc"}.get(metric, metric), kind)
    selection = EnsembleSelection(int(n_steps), kind, scorer)
    started = time.perf_counter()
    selection.fit(list(stack[..., 0] if kind == "binary" else stack), labels)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "weights": list(selection.weights_)}))
