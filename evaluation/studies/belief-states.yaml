name: Belief states
description: >-
  A transformer and an LSTM learn two hidden Markov processes, and an affine map reads the Bayesian
  belief from their activations. Allow five minutes on one core.
question: Do a network's activations hold the Bayesian belief about a hidden state?
grids:
  - &transformer
    world: {kind: hmm, name: mess3}
    models:
      - {kind: scratch, size: tiny, layers: 4, precision: bfloat16}
    methods:
      - &muon
        kind: pretrain
        optimiser: muon
        learning_rate: 0.006
        steps: 800
        batch_size: 128
        samples: 100000
        dev_items: 2000
    diagnostics: [belief, {kind: next_token, n: 2000}]
  - <<: *transformer
    world: {kind: hmm, name: rrxor}
    methods: [{<<: *muon, steps: 2400}]
  - &lstm
    <<: *transformer
    models:
      - {kind: scratch, size: tiny, architecture: lstm, precision: bfloat16}
    methods: [{<<: *muon, optimiser: adamw, learning_rate: 0.01, steps: 2000}]
  - {<<: *lstm, world: {kind: hmm, name: rrxor}}
views:
  - title: How well an affine map reads the belief
    caption: >-
      Mess3 and RRXOR (two random bits, then their XOR) are hidden Markov processes. A result counts
      only if it is above its controls. In Mess3 the next token's probabilities already give the
      belief, so no network can beat that control, and only RRXOR is a real test. Bars are 95%
      intervals.
    metric: belief_r2
    rows:
      - {title: Transformer, where: {model.architecture: transformer}}
      - {title: LSTM, where: {model.architecture: lstm}}
    columns:
      - {title: Mess3, where: {world.name: mess3}}
      - {title: RRXOR, where: {world.name: rrxor}}
    baselines: [random weights, next-token probabilities]
    compare: [baselines]
