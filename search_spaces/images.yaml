# Any labelled images: class folders, or train.csv and test.csv with `file` and `label` columns.
# Pass --data DIR. It needs no pretrained weights. `unshaken init` writes a space that does better.
metric: log_loss
folds: 3
budget: 10m
families:
  plain_cnn:
    width: auto
    optimiser: muon
    learning_rate: 0.01
    leak: {range: [0.01, 0.33], log: true}
    # Whether a flip or a turn keeps the label is left for the search to find.
    augment: {strength: {range: [0, 1]}, symmetry: [none, mirror, dihedral]}
