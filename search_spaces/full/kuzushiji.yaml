# The 13th place at its published sizes, for GPUs: --data DIR.
extends: search_spaces/kuzushiji
data: {size: 512}
folds: 4
screen: 1
budget: 14d
race: false
families:
  faster_rcnn: false
  published:
    family: faster_rcnn
    pixels: unit
    augment: {strength: 0}
    proposer:
      <<: &resnet34
        blocks: [3, 4, 6, 3]
        strides: [1, 1, 2, 2, 2]
        block_dropout: 0.5
        crop: null
        warm_up: 0
        weight_decay: 0
      width: 128
      colour: true
      dropout: 0.5
      hidden: 256
      anchors: 9
      positive_iou: 0.7
      negative_iou: 0.3
      positive_weight: 15
      offset_weight: 400
      optimiser: nesterov
      learning_rate: 0.05
      batch_size: 4
      epochs: 100
      halve_at: [15, 50, 75, 90, 95]
    classifier:
      <<: *resnet34
      width: 190
      colour: false
      dropout: 0.75
      pooling: align
      grid: 2
      hidden: 2048
      hidden_dropout: 0.5
      least_score: 0.5
      true_boxes: false
      label_smoothing: 0
      boxes: 150
      optimiser: adamw
      learning_rate: 0.0002
      batch_size: 2
      epochs: 80
      halve_at: [40, 50, 60, 70]
    detect: {least_score: 0.6, overlap: 0.45, least_chance: 0.75, confidence: classifier}
    corrector:
      epochs: [0, 150]
      width: 512
      blocks: 12
      optimiser: nesterov
      learning_rate: 0.2
      warm_up: 0
      weight_decay: 0
      halve_at: [30]
      batch_size: 16
      clip_norm: 0.5
      reach: 0.05
