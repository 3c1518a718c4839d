name: The board in an Othello network
description: >-
  A transformer of 0.8 million parameters learns legal moves, on a 6 × 6 and on the full board. Probes
  then read its board, and interventions edit it. Allow 20 minutes on one core with native bfloat16.
question: Does a network that predicts Othello moves hold the board, and use it?
grids:
  - &small
    world: {kind: othello, size: 6}
    models: [{kind: scratch, size: small, layers: 4, context: 64, precision: bfloat16}]
    methods:
      - &muon
        kind: pretrain
        optimiser: muon
        learning_rate: 0.003
        steps: 4500
        batch_size: 64
        samples: 288000
        dev_items: 300
        dev_checks: 9
    diagnostics:
      - next_token
      - {kind: probe, n: 200}
      - {kind: intervention, n: 1000, samples: 2000, random_weights: false}
  - <<: *small
    world: othello
    methods: [{<<: *muon, learning_rate: 0.005, steps: 3000, samples: 192000, dev_checks: 6}]
views:
  - title: Playing legally, and holding the board
    caption: >-
      The n-gram knows only local patterns, and the probe's control is an untrained network. The
      errors after an edit, in the study's table, are the wrong and the missed legal moves once one
      disc is flipped in the activations. Bars are 95% intervals.
    rows:
      - {title: 6 × 6 network, where: {world.size: 6}}
      - {title: 8 × 8 network, where: {world.size: 8}}
    columns:
      - {title: Legal moves, metric: legal}
      - {title: Board probe, metric: state_accuracy}
      - {title: Errors after a board edit, metric: intervention_errors}
    baselines: [ngram, random weights, no edit, random direction]
    compare: [baselines]
