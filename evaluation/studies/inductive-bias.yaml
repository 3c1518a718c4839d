name: Inductive bias
description: >-
  Five architectures, untrained and pretrained, learn 100 new tasks, as in Vafa et al. (2025), on
  lattices of 2 to 5 states and on Othello; a transformer does so on orbits. It is meant for a GPU.
question: Does pretraining make a network learn new tasks by the world's state?
grids:
  - &lattice
    world: {kind: lattice, states: 2}
    models: &architectures
      - {kind: scratch, architecture: rnn, size: small}
      - {kind: scratch, architecture: lstm, size: small}
      - {kind: scratch, architecture: transformer, size: small}
      - {kind: scratch, architecture: mamba, size: small}
      - {kind: scratch, architecture: mamba2, size: small}
    methods: [zero_shot, {kind: pretrain, steps: 3000, samples: 100000, learning_rate: 0.001}]
    diagnostics: [inductive_bias]
  - {<<: *lattice, world: {kind: lattice, states: 3}}
  - {<<: *lattice, world: {kind: lattice, states: 4}}
  - {<<: *lattice, world: {kind: lattice, states: 5}}
  - world: othello
    models: *architectures
    methods: [zero_shot, &long {kind: pretrain, steps: 10000, batch_size: 64, samples: 640000}]
    diagnostics: [inductive_bias, {kind: transfer, steps: 5000, samples: 50000}]
  - world: {kind: orbits, length: 200}
    models: [&transformer {kind: scratch, size: medium}, {<<: *transformer, bins: 7000}]
    methods: [&positions {<<: *long, samples: 200000, learning_rate: 0.0006}]
    diagnostics:
      - next_position
      - inductive_bias
      - {kind: transfer, steps: 5000}
      - {kind: force_law, steps: 10000, batch_size: 64, samples: 9000, learning_rate: 0.0002}
  # Liu et al. claim that a network which sees only two time steps represents the force, and not
  # the ellipse.
  - world: {kind: orbits, preset: inner}
    models: [*transformer, {<<: *transformer, window: 16}, {<<: *transformer, window: 4}]
    methods: [{<<: *positions, noise: 0.01}]
    diagnostics: [next_position, {kind: probe, n: 500, samples: 2000}]
views:
  - &bias
    title: R-IB on the lattice of five states
    caption: R-IB is 1 if a network that learns a new task treats all sequences with one state alike. Each task is one item. Bars are 95% intervals.
    metric: r_ib
    where: {world: lattice, world.states: 5}
    rows:
      - {title: RNN, where: {model.architecture: rnn}}
      - {title: LSTM, where: {model.architecture: lstm}}
      - {title: Transformer, where: {model.architecture: transformer}}
      - {title: Mamba, where: {model.architecture: mamba}}
      - {title: Mamba-2, where: {model.architecture: mamba2}}
    columns:
      - {title: Untrained, where: {method: zero_shot}}
      - {title: Pretrained, where: {method: pretrain}}
    baselines: [oracle]
    compare: [columns, baselines]
  - <<: *bias
    title: D-IB on the lattice of five states
    caption: D-IB is 1 if it tells different states apart. A constant answer has an R-IB of 1, but a D-IB of 0.
    metric: d_ib
