# The National Data Science Bowl: 121 classes of plankton. Pass --data DIR, which has train/,
# test/ and sampleSubmission.csv. docs/plankton.md maps each technique to its setting.
data:
  train: train
  test: test
  file: image
  size: 64
  original_size: true
metric: log_loss
folds: 10
screen: 1 # One long training on nine tenths of the rows beats several short ones.
budget: 14m
families:
  plain_cnn: &training
    width: 32
    size: 32
    batch_size: 128
    optimiser: muon
    learning_rate: 0.01
    dropout: 0.1
    augment: {strength: 0.18, symmetry: dihedral}
    tta: 8
    compile: false
  cxxnet:
    <<: *training
    family: classic_cnn
    design: cxxnet
    width: 0.125
    size: 48
  googlenet:
    <<: *training
    family: classic_cnn
    design: googlenet
    width: 0.125
    head_width: 0.125
    size: 48
  finer: {<<: *training, family: plain_cnn, width: 24, size: 48}
