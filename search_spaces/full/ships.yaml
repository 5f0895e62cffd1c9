# Duport and Geoffray's ship recipe at its published sizes, for a GPU: --data DIR.
# The write-up gives no augmentation ranges, batch size or balancing targets, so those are ours.
extends: search_spaces/ships
folds: 5
screen: null
budget: 2d
families:
  wide: false
  phased: false
  published:
    family: classic_cnn
    design: wide
    width: 1
    head_width: 1
    size: 32
    max_layers: 30
    pixels: unit
    batch_size: 128
    warm_up: 0
    weight_decay: 0.0002
    adam_epsilon: 1.0e-7
    l2_penalty: 2.0e-5
    label_smoothing: 0.1
    clip_norm: 1
    best_epoch: {by: accuracy, share: 0.2, patience: 20}
    rate_decay: {kind: plateau, factor: 0.5, patience: 5}
    first_phase: {epochs: 50, learning_rate: 0.001, strength: 0.25, balance: median, scale: 1} # Base.
    second_phase: {epochs: 100, strength: 0.5, balance: median, scale: 1.4} # Mild.
    epochs: 100 # Strong.
    learning_rate: 0.005
    sampling: {balance: max, scale: 1.1, offline: 1, originals: plain}
    augment:
      strength: 1
      symmetry: mirror
      fill: reflect
      interpolation: bilinear
      limits:
        {rotate: 36, zoom: 0.15, aspect: 0, shear: 0, shift: 0.125, contrast: 0.2, brightness: 0.1, noise: 0.02}
    tta: 1
blend: {method: mean}
