name: Inductive bias, quickly
description: >-
  Five tiny architectures, untrained and pretrained, learn 20 new tasks on two lattices. A
  transformer does so on Othello and on orbits. Allow ten minutes on two cores.
question: Does pretraining make a network learn new tasks by the world's state?
grids:
  - &lattice
    world: {kind: lattice, states: 2, length: 20}
    models:
      - {kind: scratch, architecture: rnn, size: tiny}
      - {kind: scratch, architecture: lstm, size: tiny}
      - {kind: scratch, architecture: transformer, size: tiny}
      - {kind: scratch, architecture: mamba, size: tiny}
      - {kind: scratch, architecture: mamba2, size: tiny}
    methods:
      - zero_shot
      - {kind: pretrain, steps: 200, batch_size: 16, learning_rate: 0.005, dev_items: 50}
    diagnostics:
      - {kind: inductive_bias, tasks: 20, n: 200, examples: 40, steps: 25, learning_rate: 0.003}
  - {<<: *lattice, world: {kind: lattice, states: 5, length: 20}}
  - world: othello
    models: [&transformer {kind: scratch, size: tiny, layers: 2}]
    methods:
      - zero_shot
      - {kind: pretrain, steps: 300, batch_size: 16, learning_rate: 0.003, dev_items: 50}
    diagnostics:
      - {kind: inductive_bias, tasks: 20, examples: 40, steps: 15, learning_rate: 0.003}
      - {kind: transfer, n: 50, steps: 50, batch_size: 8, samples: 400, learning_rate: 0.003}
  - world: orbits
    models: [*transformer]
    methods: [&positions {kind: pretrain, steps: 500, batch_size: 16, dev_items: 50}]
    diagnostics:
      - next_position
      - {kind: inductive_bias, tasks: 20, n: 300, examples: 40, steps: 15, learning_rate: 0.003}
      - {kind: transfer, steps: 100, learning_rate: 0.002}
      - {kind: force_law, n: 300, samples: 600, steps: 200, batch_size: 16, learning_rate: 0.002}
  # Liu et al. claim that a network which sees only two time steps represents the force, and not
  # the ellipse.
  - world: {kind: orbits, preset: inner, length: 32}
    models: [*transformer, {<<: *transformer, window: 4}]
    methods: [{<<: *positions, noise: 0.01}]
    diagnostics: [next_position, {kind: probe, n: 200}]
views:
  - &bias
    title: R-IB on the lattice of five states
    caption: >-
      R-IB stands for an inductive bias that respects the state. It is 1 if a network that learns a
      new task treats all sequences with one state alike. Untrained is the method Zero-shot. Each
      task is one item. Bars are 95% intervals.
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
    caption: >-
      D-IB stands for an inductive bias that distinguishes states. It is 1 if answers for different
      states differ as often as by chance. A constant answer has an R-IB of 1 and a D-IB of 0, and a
      coin the reverse, so read them together.
    metric: d_ib
