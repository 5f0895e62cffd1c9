# Team o_O's second place at its published sizes, for GPUs: --data DIR. It stores 70 GB of images.
extends: search_spaces/retinopathy
data: {size: 512}
folds: 10
screen: 1 # A tenth of the patients.
budget: 14d
race: false
families:
  frozen: false
  net_a: false
  net_b: false
  a: &a
    family: classic_cnn
    design: net_a
    width: 1
    head_width: 1
    augment: &augment
      strength: 1
      symmetry: rotation
      crop: 0.875
      interpolation: nearest
      fill: black
      test_views: halton
      limits: &limits
        {stretch: 0.14, shift: 0.078, colour: 0.5, rotate: 0, zoom: 0, aspect: 0, shear: 0, contrast: 0, brightness: 0}
    first_phase: {size: 112, epochs: 200, batch_size: 128, shift: 0.3125} # 40 px at every size.
    second_phase: {size: 224, epochs: 200, batch_size: 128, shift: 0.156}
    size: 448
    epochs: 250
    batch_size: 32
    optimiser: nesterov
    learning_rate: 0.003
    warm_up: 0
    rate_decay: {kind: steps, at_epochs: [150, 220]}
    weight_decay: 0
    l2_penalty: 0.0005
    sampling: {resample: 0.975, final_weights: [1, 2, 2, 2, 2]}
    best_epoch: {by: kappa, carry: last}
    tta: 1
    pairs: {epochs: 100, views: 50, checkpoints: 3, balanced: 0.2}
  b:
    <<: *a
    design: net_b
    augment: {<<: *augment, limits: {<<: *limits, colour: 0.25}}
    first_phase: {size: 112, epochs: 200, batch_size: 128}
    second_phase: {size: 224, epochs: 200, batch_size: 128}
    batch_size: 48
blend: {method: mean, thresholds: fixed}
