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
budget: 15m
families:
  cxxnet: {family: classic_cnn, design: cxxnet}
