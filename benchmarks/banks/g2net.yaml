# A bank of trials to replay: every point, each with all its folds.
metric: auc
folds: 3
screen: 2
race: false
trials: 1000
families:
  branch_cnn: &shared
    optimiser: muon
    epochs: 3
    learning_rate: [0.0005, 0.005]
    width: 8
    signal: {whiten: [false, true], downsample: [4, 8, 16]}
    augment: {strength: 0.4, negate: [false, true]}
    tta: 1
  plain_cnn: *shared
