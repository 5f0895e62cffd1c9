# The shipped space, on a train.csv and a test.csv instead of the competition's files.
extends: search_spaces/ships
data: {train: train.csv, test: test.csv, file: file, label: label, number_classes: false}
families: # Unlike a ship, rubbish has no right way up.
  wide: {augment: {symmetry: dihedral}}
  phased: {augment: {symmetry: dihedral}}
