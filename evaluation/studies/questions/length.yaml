name: Longer inputs
question: Does it generalise to longer inputs?
description: >-
  Two transformers and an LSTM learn strings of up to 24 tokens, and are then tested on strings up
  to four times as long.
grid:
  world: {kind: automaton, name: tomita_3, length: 24}
  models:
    - {kind: scratch, size: tiny, layers: 2}
    - {kind: scratch, size: tiny, layers: 2, positions: rotary}
    - {kind: scratch, size: tiny, architecture: lstm}
  methods: [{kind: pretrain, steps: 600, batch_size: 16, dev_items: 100}]
  diagnostics: [{kind: length, n: 100}]
views:
  - title: Loss above the oracle's, by length
    caption: A model that holds the rule scores zero at every length.
    show: plot
    metric: excess_cross_entropy
    rows: model
    columns:
      - {title: The training length, split: id}
      - {title: Up to twice as long, split: ood_2x}
      - {title: Up to four times as long, split: ood_4x}
    compare: [baselines, columns]
    baselines: [ngram]
