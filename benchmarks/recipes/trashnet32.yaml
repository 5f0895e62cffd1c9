# The shipped space, on a train.csv and a test.csv instead of the competition's files.
extends: search_spaces/ships
data: {train: train.csv, test: test.csv, file: file, label: label, number_classes: false}
families:
  wide: {augment: {symmetry: dihedral}} # Unlike a ship, rubbish has no upside.
