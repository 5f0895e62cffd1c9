# A bank of trials to replay: every point, on one fold.
data: {original_size: true}
metric: log_loss
folds: 5
screen: 1
race: false
trials: 1000
families:
  frozen: {backbone: [mobilenetv3_large_100, convnext_atto], size: 64, head: kernel}
  plain_cnn:
    optimiser: muon
    epochs: 3
    batch_size: 128
    size: [16, 24]
    learning_rate: [0.001, 0.01]
    augment: {strength: [0, 0.2, 0.6], symmetry: [none, dihedral]}
    tta: 2
