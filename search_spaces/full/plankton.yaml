# lim0606's 22nd place at its published sizes, for GPUs: --data DIR.
extends: search_spaces/plankton
data: {size: 192}
budget: 14d
race: false
families:
  cxxnet: false
  googlenet: false
  plain_cnn: false
  finer: false
  model5: &model5
    family: classic_cnn
    design: cxxnet
    seed: {range: [0, 13]}
    width: 1
    head_width: 1
    size: 96
    pixels: mean_image
    augment:
      strength: 1
      symmetry: rotation
      on_original: true
      oversample: 2
      fill: white
      test_views: halton
      limits:
        {stretch: 0.01, trim: 5, rotate: 0, zoom: 0, aspect: 0, shear: 0, shift: 0, contrast: 0, brightness: 0}
    optimiser: sgd
    learning_rate: 0.05
    bias_rate: 2
    warm_up: 0
    rate_decay: {kind: steps, factor: 0.866, every_steps: 3000}
    weight_decay: 0.0005
    batch_size: 128
    epochs: 870
    norm_batches: 1000
    tta: 8
  var3:
    <<: *model5
    design: googlenet
    seed: {range: [0, 17]}
    learning_rate: 0.1
    rate_decay: {kind: steps, factor: 0.866, every_steps: 1500}
    epochs: 530
blend: {method: mean, inputs: probabilities, temperature: false}
