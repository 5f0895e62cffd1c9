# Any labelled audio: class folders, or train.csv and test.csv with `file` and `label` columns.
# Pass --data DIR. A column named `group`, such as the speaker, keeps its rows in one fold.
metric: accuracy
budget: 10m
families:
  plain_cnn: # On log-mel pictures.
    width: [16, 24]
    signal: {trim: [false, true], level: [clip, band]}
    augment: {strength: {range: [0.4, 1]}}
  branch_cnn: # On the waveform.
    width: [8, 16]
    augment: {strength: {range: [0, 1]}, negate: true}
