"""AutoGluon MultiModal on a task's images. It runs in a venv of its own, without unshaken.

python autogluon_peer.py DATA METRIC SECONDS SEED OUT
"""

import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

if __name__ == "__main__":
    data, metric, seconds, seed, out = sys.argv[1:]
    train, test = (pd.read_csv(Path(data, f"{part}.csv"), dtype=str) for part in ("train", "test"))
    for table in (train, test):
        table["image"] = [str(Path(data, file)) for file in table.file]
    predictor = MultiModalPredictor(
        label="label",
        problem_type="multiclass",
        eval_metric={"kappa": "quadratic_kappa"}.get(metric, metric),
        presets="medium_quality",
        path=str(Path(out, "model")),
    )
    predictor.fit(train[["image", "label"]], time_limit=int(seconds), seed=int(seed))
    predict = predictor.predict_proba if metric == "log_loss" else predictor.predict
    submission = pd.DataFrame(predict(test[["image"]])).set_axis(test.file)
    submission.to_csv(Path(out, "submission.csv"))
