# The signal parts on spoken digits. DATA has train.csv, with the speaker as `group`, and test.csv.
metric: accuracy
budget: 10m
families:
  plain_cnn: # On log-mel pictures.
    width: [16, 24]
    signal: {trim: [false, true], level: [clip, band]}
    augment: {strength: {range: [0.4, 1]}}
    mixup: [0, 0.2]
    pseudo_label: {rounds: [0, 1]}
    epochs: 20
  cqt: # On constant-Q pictures, with the waveform's augmentations.
    family: plain_cnn
    signal: {picture: cqt, per_octave: 12, hop: 64, scaling: log1p, frequency_channel: true}
    augment: {strength: 1, negate: true}
    mixup: 0.2
    epochs: 15
    tta: 2
  wave_cnn: # On the waveform.
    signal: {downsample: 2}
    width: 4
    first_kernel: 63
    kernel: 7
    head_width: 64
    augment: {strength: 1, negate: true}
    epochs: 5
    tta: 2
