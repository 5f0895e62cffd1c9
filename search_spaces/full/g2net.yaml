# The G2Net third place at its published sizes, for GPUs and the competition's files: --data DIR.
# docs/g2net.md maps each technique to its setting.
extends: g2net
folds: 5
budget: 7d
seed: 48
families:
  branch_cnn: false
  plain_cnn: false
  v2: &v2
    family: wave_cnn
    design: v2
    width: [16, 32]
    branches: [0, 0, 1] # The two LIGO detectors share weights.
    survival: [1, 0.8, 0.5]
    cbam: [false, true]
    split_attention: [false, true]
    mc_dropout: 64
    signal: {whiten: true}
    augment:
      negate: true
      swap: [0, 1]
      draw: one
      views: by_frequency
      strength: 1
      noise: 0.015
      mask: 0.03
      shift: 0.0235
      bin_dropout: [0, 0.05]
    tta: 6
    batch_size: 256
    weight_decay: 0.0001
    pretraining: &injections {epochs: 4, snr: 3.6, snr_spread: 1, per_channel: true}
    optimiser: ranger_lars
    learning_rate: 0.007
    warm_up: 0
    epochs: 6
    pseudo_label: &taught {rounds: [1, 2], length: 1, teacher: ensemble}
    rank_loss: {epochs: 2}
  v1:
    <<: *v2
    design: v1
    augment: &symmetries {strength: 0, negate: true, swap: [0, 1]}
    tta: 4
  v0:
    family: wave_cnn
    design: v0
    width: [16, 32]
    signal: {whiten: true}
    augment: *symmetries
    batch_size: 256
    weight_decay: 0.0001
    epochs: 6
  timm:
    backbone:
      - efficientnet_b3
      - efficientnet_b4
      - efficientnet_b5
      - tf_efficientnet_b7
      - tf_efficientnetv2_m
      - resnet200d
      - inception_v3
    size: [256, 128, 512]
    signal:
      whiten: true
      picture: [cqt, cwt]
      band: [20, 1000]
      scaling: [standardise, log1p]
      log_gain: 0.12
      frequency_channel: [false, true]
    augment: {strength: 0, swap: [0, 1]}
    tta: 2
    mixup: [0, 0.4]
    batch_size: 32
    weight_decay: 0.0001
    epochs: [6, 8]
    pseudo_label: {rounds: [0, 1], teacher: ensemble}
  joint:
    width: 16
    branches: [0, 0, 1]
    backbone: resnet34
    size: 256
    signal: {whiten: true, picture: cqt, band: [20, 1000], frequency_channel: true}
    augment: *symmetries
    batch_size: 256
    weight_decay: 0.0001
    pretraining: *injections
    optimiser: ranger_lars
    warm_up: 0
    epochs: 6
    pseudo_label: *taught
    head: {epochs: 1}
blend: {candidates: [cma_es, polynomial]}
