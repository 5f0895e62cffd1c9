# The shipped space, on a train.csv and a test.csv instead of the competition's files.
extends: search_spaces/retinopathy
data: {train: train.csv, test: test.csv, file: file, label: label, name_pattern: null, train_files: ., group: group}
