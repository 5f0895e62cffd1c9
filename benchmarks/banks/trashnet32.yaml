# A bank of trials to replay: every point, each with all its folds.
metric: accuracy
folds: 3
race: false
trials: 1000
families:
  frozen:
    backbone: [efficientnet_b0, mobilenetv3_large_100, convnext_atto]
    size: [64, 96, 128]
    head: [kernel, linear]
  plain_cnn:
    optimiser: muon
    epochs: 10
    learning_rate: [0.0003, 0.003, 0.01]
    width: [8, 16]
    augment: {strength: [0, 0.2, 0.6], symmetry: [none, dihedral]}
    tta: 2
