# Any labelled images: class folders, or train.csv and test.csv with `file` and `label` columns.
# Pass --data DIR. Whether a flip or a turn keeps the label is left for the search to find.
metric: log_loss
folds: 3
budget: 10m
families:
  plain_cnn:
    width: [16, 24, 32]
    leak: {range: [0.01, 0.33], log: true}
    augment: {strength: {range: [0, 1]}, symmetry: [none, mirror, dihedral]}
