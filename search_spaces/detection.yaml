# Any images with boxes: train.csv with `file` and `label` columns, or `train: FILE.json` for COCO.
# Pass --data DIR. docs/detection.md has the formats.
metric: point_f1
folds: 3
budget: 20m
families:
  faster_rcnn:
    augment: {strength: {range: [0.3, 0.9]}}
    proposer: {width: [16, 24]}
    classifier: {width: [24, 32], grid: [2, 3]}
