# Ship classification: 13 types at 32 px, with at most 30 layers. Pass --data DIR, which has
# ships32/ and ships_competition.npz. docs/ships.md maps each technique to its setting.
data:
  train: ships32
  test: ships_competition.npz:X
  file: Id
  label: Category
  number_classes: true
metric: accuracy
folds: 10
screen: 1 # One long training on nine tenths of the rows beats several short ones.
budget: 10m
race: false
families:
  wide:
    family: classic_cnn
    design: wide
    max_layers: 30
    width: 0.0625
    seed: [0, 1]
    augment: {symmetry: mirror}
