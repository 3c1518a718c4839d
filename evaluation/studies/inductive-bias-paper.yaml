name: Inductive bias, as published
description: >-
  The experiments of Vafa et al. (2025) at their sizes: five architectures of width 768 on lattices
  and Othello, a transformer on orbits, and a hosted model on five orbits. It needs many GPU days.
question: Does a network that predicts a world's next token also learn new tasks by the world's state?
grids:
  - &lattice
    world: {kind: lattice, states: 5}
    models:
      - &rnn {kind: scratch, architecture: rnn, size: large, layers: 2, precision: bfloat16}
      - &lstm {<<: *rnn, architecture: lstm}
      - &transformer {kind: scratch, size: large, precision: bfloat16}
      - &mamba {<<: *rnn, architecture: mamba, layers: 24}
      - &mamba2 {<<: *mamba, architecture: mamba2}
    methods:
      - zero_shot
      - &pretrain {kind: pretrain, steps: 10000, batch_size: 128, samples: 100000, learning_rate: 0.0006}
    diagnostics: [&probe {kind: inductive_bias, splits: [id]}]
  - {<<: *lattice, world: {kind: lattice, states: 4}}
  - {<<: *lattice, world: {kind: lattice, states: 3}}
  - {<<: *lattice, world: {kind: lattice, states: 2}}
  - world: othello
    models: [&deep_rnn {<<: *rnn, layers: 6}, &deep_lstm {<<: *lstm, layers: 6}, *transformer, *mamba, *mamba2]
    diagnostics: &tasks
      - *probe
      - &transfer {kind: transfer, tasks: [majority, balance, edges], steps: 5000, batch_size: 64, samples: 50000, n: 1000}
runs:
  - &othello
    label: rnn
    world: othello
    model: *deep_rnn
    method: {<<: *pretrain, steps: 1600000, batch_size: 256, samples: 20000000}
    diagnostics: *tasks
  - {<<: *othello, label: lstm, model: *deep_lstm}
  - {<<: *othello, label: transformer, model: *transformer}
  - {<<: *othello, label: mamba, model: *mamba}
  - {<<: *othello, label: mamba2, model: *mamba2}
  # The board takes twice as many steps as the other tasks, so it has runs of its own.
  - &board
    world: othello
    model: {kind: run, id: transformer}
    diagnostics: [{<<: *transfer, tasks: [board], steps: 10000}]
  - {<<: *board, model: {kind: run, id: rnn}}
  - {<<: *board, model: {kind: run, id: lstm}}
  - {<<: *board, model: {kind: run, id: mamba}}
  - {<<: *board, model: {kind: run, id: mamba2}}
  - world: &orbits {kind: orbits, preset: paper}
    model: {<<: *transformer, bins: 7000, context: 1024}
    method: {<<: *pretrain, steps: 600000, batch_size: 512, samples: 10000000}
    diagnostics:
      - next_position
      - inductive_bias
      - {kind: force_law, steps: 10000, batch_size: 64, samples: 9000, learning_rate: 0.0002, logarithm: false}
  - world: *orbits
    model: {kind: endpoint, name: hosted, max_new_tokens: 32000}
    diagnostics: [{kind: accuracy, n: 5}]
views:
  - title: Inductive bias towards the state
    caption: R-IB is 1 if equal states are treated alike, and D-IB is 1 if different states are told apart.
    rows: &networks
      - {title: 'RNN, untrained', where: {model.architecture: rnn, method: zero_shot}}
      - {title: 'RNN, pretrained', where: {model.architecture: rnn, method: pretrain}}
      - {title: 'LSTM, untrained', where: {model.architecture: lstm, method: zero_shot}}
      - {title: 'LSTM, pretrained', where: {model.architecture: lstm, method: pretrain}}
      - {title: 'Transformer, untrained', where: {model.architecture: transformer, method: zero_shot}}
      - {title: 'Transformer, pretrained', where: {model.architecture: transformer, method: pretrain}}
      - {title: 'Mamba, untrained', where: {model.architecture: mamba, method: zero_shot}}
      - {title: 'Mamba, pretrained', where: {model.architecture: mamba, method: pretrain}}
      - {title: 'Mamba-2, untrained', where: {model.architecture: mamba2, method: zero_shot}}
      - {title: 'Mamba-2, pretrained', where: {model.architecture: mamba2, method: pretrain}}
    columns:
      - {title: 'Lattice of 5: R-IB', metric: r_ib, where: &five {world: lattice, world.states: 5}}
      - {title: 'Lattice of 5: D-IB', metric: d_ib, where: *five}
      - {title: 'Othello: R-IB', metric: r_ib, where: &games {world: othello}}
      - {title: 'Othello: D-IB', metric: d_ib, where: *games}
    baselines: [oracle]
    reported:
      source: &source Vafa et al. (2025)
      note: Their standard errors are at most 0.034.
      figures:
        RNN, untrained: [0.346, 0.749, 0.228, 0.990]
        RNN, pretrained: [0.574, 0.803, 0.632, 0.797]
        LSTM, untrained: [0.456, 0.718, 0.438, 0.681]
        LSTM, pretrained: [0.782, 0.921, 0.563, 0.610]
        Transformer, untrained: [0.268, 0.742, 0.708, 0.843]
        Transformer, pretrained: [0.483, 0.677, 0.703, 0.624]
        Mamba, untrained: [0.260, 0.771, 0.303, 0.929]
        Mamba, pretrained: [0.571, 0.866, 0.682, 0.728]
        Mamba-2, untrained: [0.244, 0.785, 0.468, 0.896]
        Mamba-2, pretrained: [0.617, 0.864, 0.653, 0.694]
  - title: D-IB by legal next tokens, after pretraining
    caption: A lower value for the same next tokens suggests that a network goes by the legal moves.
    where: {method: pretrain}
    rows: &architectures
      - {title: RNN, where: {model.architecture: rnn}}
      - {title: LSTM, where: {model.architecture: lstm}}
      - {title: Transformer, where: {model.architecture: transformer}}
      - {title: Mamba, where: {model.architecture: mamba}}
      - {title: Mamba-2, where: {model.architecture: mamba2}}
    columns:
      - {title: 'Lattice of 5: same next tokens', metric: d_ib_same_next, where: *five}
      - {title: 'Lattice of 5: different next tokens', metric: d_ib_diff_next, where: *five}
      - {title: 'Othello: same next tokens', metric: d_ib_same_next, where: *games}
      - {title: 'Othello: different next tokens', metric: d_ib_diff_next, where: *games}
    baselines: [oracle]
    reported:
      source: *source
      note: Their code takes black's legal moves in every position of Othello, and ours those of the player to move.
      figures:
        RNN: [0.740, 0.844, 0.521, 0.798]
        LSTM: [0.873, 0.952, 0.519, 0.610]
        Transformer: [0.626, 0.710, 0.458, 0.625]
        Mamba: [0.764, 0.933, 0.485, 0.729]
        Mamba-2: [0.778, 0.920, 0.553, 0.694]
  - &states
    title: R-IB against the number of states, after pretraining
    caption: Vafa et al. report values near 1 with two states, which then fall, the transformer's most.
    show: plot
    metric: r_ib
    where: {world: lattice, method: pretrain}
    rows: *architectures
    columns: world.states
  - {<<: *states, title: 'D-IB against the number of states, after pretraining', metric: d_ib}
  - title: Transfer on Othello
    where: *games
    rows: *networks
    columns:
      - {metric: majority_nll}
      - {metric: majority_accuracy}
      - {metric: balance_nll}
      - {metric: balance_accuracy}
      - {metric: edges_nll}
      - {metric: edges_accuracy}
    reported:
      source: *source
      note: Their code confuses the colours in the tasks balance and edges, so those are not the same tasks as ours.
      figures:
        RNN, untrained: [0.492, 0.755, 0.405, 0.806, 0.462, 0.816]
        RNN, pretrained: [0.431, 0.792, 0.302, 0.856, 0.080, 0.964]
        LSTM, untrained: [0.436, 0.786, 0.305, 0.864, 0.105, 0.953]
        LSTM, pretrained: [0.232, 0.901, 0.164, 0.927, 0.041, 0.982]
        Transformer, untrained: [0.497, 0.754, 0.340, 0.855, 0.075, 0.967]
        Transformer, pretrained: [0.100, 0.956, 0.086, 0.965, 0.013, 0.996]
        Mamba, untrained: [0.377, 0.816, 0.246, 0.888, 0.099, 0.952]
        Mamba, pretrained: [0.149, 0.937, 0.158, 0.931, 0.027, 0.989]
        Mamba-2, untrained: [0.379, 0.821, 0.258, 0.891, 0.068, 0.969]
        Mamba-2, pretrained: [0.069, 0.970, 0.059, 0.976, 0.012, 0.995]
  - title: Reconstructing the board, after pretraining
    caption: Vafa et al. report that wrong boards often have the right legal moves. Each run's items show such boards.
    where: *games
    rows: *architectures
    columns: [{metric: exact_board}, {metric: exact_legal_set}]
  - title: Orbits
    where: {world: orbits, model: scratch}
    rows: [{title: Transformer}]
    columns:
      - {metric: position_r2}
      - {metric: ib_gap}
      - {metric: d_ib_same_next}
      - {metric: d_ib_diff_next}
      - {metric: newton_recovered}
    baselines: [oracle]
    reported:
      source: *source
      note: The two D-IB values come from their rebuttal. Its procedure is unpublished, and ours is our own.
      figures:
        Transformer: [above 0.9999, far from the oracle, 0.709, 0.764, {value: 0, n: 5}]
        Oracle: [null, null, null, null, {value: 1, n: 5}]
  - title: A hosted model predicts forces
    caption: Vafa et al. fit laws to such predictions, and report none that is Newton's. We score the predictions' error.
    metric: force_mape
    where: {world: orbits, model: endpoint}
    rows: [{title: This lab's endpoint}]
    baselines: [mean, inverse_square]
