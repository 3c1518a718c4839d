name: Architectures over training
description: Three architectures in three sizes learn two automata, with three seeds each.
grid:
  world: {kind: automaton, length: 16}
  models:
    - {kind: scratch, size: tiny} # width 64, one layer
    - {kind: scratch, size: tiny, layers: 2}
    - {kind: scratch, size: small} # width 128, two layers
  methods:
    - kind: pretrain
      steps: 200
      batch_size: 16
      samples: 3200
      dev_items: 50
      evaluate_at: [1, 10, 30, 100, 200]
  diagnostics:
    - {kind: next_token, n: 100}
    - {kind: probe, n: 100, samples: 150, dev_items: 30, random_weights: false}
  seeds: [0, 1, 2]
  sweep:
    world.name: [tomita_3, parity]
    model.architecture: [transformer, lstm, rnn]
