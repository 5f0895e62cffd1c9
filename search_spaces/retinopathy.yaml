# Diabetic Retinopathy Detection: five grades, two eyes a patient. Pass --data DIR, which has
# trainLabels.csv, train/ and test/. docs/retinopathy.md maps each technique to its setting.
data:
  train: trainLabels.csv
  train_files: train
  test: test
  file: image
  label: level
  name_pattern: (?P<patient>\d+)_(?P<eye>left|right)
  group: patient
  side: eye
  crop: eye
  size: 256
metric: kappa
folds: 4
budget: 8m
families:
  frozen: # Pretrained features of both eyes, with a linear head.
    backbone: [efficientnet_b0, mobilenetv3_large_100]
    size: 224
    partner: true
    l2: [1000, 3000, 10000]
  net_a: &net
    family: classic_cnn
    design: net_a
    width: 0.25
    head_width: 0.125
    batch_norm: true
    untied_biases: false
    dropout: 0.1
    first_phase: {size: 48, epochs: 6}
    size: 98
    epochs: 24
    batch_size: 32
    optimiser: muon
    learning_rate: 0.004
    sampling: {resample: 0.7}
    augment:
      strength: 0.15
      symmetry: dihedral
      interpolation: nearest
      limits: {colour: 1}
    tta: 1
    pairs: {epochs: 30, views: 8, balanced: 0.2}
  net_b: {<<: *net, design: net_b}
