# For images of three or more classes: unshaken search examples/own_model/spec.yaml --data DIR
metric: metric.py:brier
folds: 3
trials: 4
families:
  small_net:
    family: model.py:build
    width: {range: [8, 64], log: true} # Its own settings,
    kernel: [3, 5]
    epochs: 10 # and those that every network has.
    pseudo_label: {rounds: [0, 1]}
