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
budget: 7m
race: false
families:
  wide: &wide
    family: classic_cnn
    design: wide
    max_layers: 30
    width: 0.0625
    norm_momentum: 0.1
    dropout: 0.1
    optimiser: muon
    learning_rate: 0.01
    label_smoothing: 0.1
    l2_penalty: 2.0e-5
    clip_norm: 1
    sampling: {balance: median}
    augment: {strength: 0.25, symmetry: mirror}
    tta: 8
    compile: false
  phased:
    <<: *wide
    first_phase: {epochs: 10, learning_rate: 0.003, strength: 0.1}
    second_phase: {epochs: 20, strength: 0.2}
    augment: {strength: 0.35, symmetry: mirror}
blend: {method: mean}
