# Kuzushiji Recognition: find and name each character of a page. Pass --data DIR, which has
# train.csv, train_images/ and test_images/. docs/kuzushiji.md maps each technique to its setting.
extends: search_spaces/detection
data:
  train: train.csv
  train_files: train_images
  test: test_images
  file: image_id
  label: labels
  name_pattern: (?P<book>[a-zA-Z]+|[^_-]+)
  group: book
families:
  faster_rcnn:
    proposer: {colour: false}
    classifier: {colour: false, copies: [1, 2], block_dropout: [0, 0.1]}
    detect: {overlap: 0.45}
    pseudo_label: {rounds: [0, 1]}
    corrector: {epochs: [0, 10]}
