# scan.py simulates these two files: half a second of whitened Hanford and Livingston strain a row.
data: {train: rows.npy, labels: labels.csv, sample_rate: 512}
metric: log_loss
families:
  branch_cnn:
    branches: [0, 0]
    width: 8
    first_stride: 1
    activation: silu
    augment: {strength: 0, negate: true, swap: [0, 1]} # A shift would blur the merger's time.
    learning_rate: 0.005
    batch_size: 256
    epochs: 4
    precision: float32
    tta: 4
