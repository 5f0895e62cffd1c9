# G2Net: is there a black hole merger in two seconds of strain from three detectors?
# With --data DIR it reads the competition's files as downloaded. Without, it simulates them.
data:
  train: training_labels.csv
  test: sample_submission.csv
  train_files: train
  test_files: test
  file: id
  label: target
  sample_rate: 2048
  simulate: {train: 3600, test: 2000, snr: [4, 12]}
metric: auc
folds: 3
budget: 5m
families:
  branch_cnn:
    branches: [0, 0, 1] # The two LIGO detectors share weights.
    signal: &signal {whiten: true, high_pass: 20, downsample: 4}
    width: [8, 12, 16]
    activation: [leaky_relu, silu]
    leak: {range: [0.01, 0.33], log: true, when: {activation: leaky_relu}}
    augment: &augment {strength: {range: [0, 1]}, negate: true, swap: [0, 1]}
    pseudo_label: {rounds: [0, 1, 2]}
    learning_rate: 0.005
    batch_size: 48
    epochs: 4
    tta: 2
  plain_cnn: # On spectrograms.
    signal: *signal
    width: [8, 16]
    augment: *augment
    epochs: 3
    tta: 2
blend: {candidates: [cma_es], public_share: 0.16}
