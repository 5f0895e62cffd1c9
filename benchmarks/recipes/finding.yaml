# Finding characters on a few pages in the Kuzushiji layout, with their labels ignored.
extends: search_spaces/kuzushiji
data: {ignore_labels: true}
folds: 7
race: false
families:
  faster_rcnn: false
  finder:
    family: faster_rcnn
    seed: [0, 1]
    augment: {ghost: 0.7, aspect: 0.6}
    proposer:
      {colour: false, blocks: [0, 1, 3, 0], block_dropout: 0.1, learning_rate: 0.008, epochs: 44}
    classifier: {copies: 0}
    detect: {scales: [0.8, 1, 1.25]}
