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
folds: 5
budget: 10m
families:
  frozen:
    backbone: [efficientnet_b0, mobilenetv3_large_100]
