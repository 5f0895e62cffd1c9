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
