name: Using the state
question: Does it use its state?
description: >-
  A transformer and an LSTM learn a regular language. The state is then edited in their activations,
  to see whether their later predictions follow the edit.
grid:
  world: {kind: automaton, name: tomita_7, length: 16}
  models:
    - {kind: scratch, size: tiny, layers: 2, positions: rotary}
    - {kind: scratch, size: tiny, architecture: lstm}
  methods: [{kind: pretrain, optimiser: muon, learning_rate: 0.005, steps: 500, batch_size: 16, dev_items: 100}]
  diagnostics:
    - {kind: probe, n: 100, samples: 200, dev_items: 50, splits: [id]}
    - {kind: intervention, random_weights: false}
views:
  - title: Using the state, and holding it
    caption: A probe may read a state that the later predictions ignore.
    rows: model
    columns: [{metric: intervention_success}, {metric: state_accuracy}]
    baselines: [random direction, no edit]
