# Any images with boxes: train.csv with `file` and `label` columns, or `train: FILE.json` for COCO.
# Pass --data DIR. docs/detection.md has the formats.
metric: point_f1
folds: 3
budget: 20m
families:
  faster_rcnn:
    augment: {strength: {range: [0.25, 0.65]}}
    proposer: {width: [16, 24]}
    classifier: {width: [16, 24], blocks: [[0, 1, 2, 0], [0, 1, 1, 0]]}
    detect: {overlap: [0.45, 0.8]} # The larger suits objects that overlap.
