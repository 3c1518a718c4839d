name: Two report cards
description: >-
  A transformer and an LSTM learn one regular language, and take every test. Both predict legal
  tokens; open each run's report card for the rest. Allow three minutes on two cores.
question: Both networks predict legal tokens, but does each hold the language's state?
grid:
  world: {kind: automaton, name: tomita_3, length: 24}
  models:
    - {kind: scratch, size: tiny, layers: 2, positions: rotary}
    - {kind: scratch, size: tiny, architecture: lstm}
  methods: [{kind: pretrain, steps: 1000, batch_size: 16, dev_items: 200}]
  diagnostics:
    - {kind: next_token, n: 200}
    - {kind: length, n: 100}
    - {kind: same_state, walks: 50}
    - {kind: probe, n: 100, samples: 300}
    - intervention
    - myhill_nerode
    - extraction
    - {kind: inductive_bias, tasks: 20, n: 300, steps: 30, learning_rate: 0.003, splits: [id]}
views:
  - title: Five tests on Tomita 3
    caption: >-
      Tomita 3 is a regular language over 0 and 1. Compression asks whether prefixes with the same
      state are continued alike, and distinction whether different states are told apart. A guesser
      passes the first, so read them together. State edits score the predictions one to three tokens
      after an edit. Bars are 95% intervals.
    rows:
      - {title: LSTM, where: {model.architecture: lstm}}
      - {title: Transformer, where: {model.architecture: transformer}}
    columns:
      - {title: Legal tokens, metric: legal}
      - {title: State probe, metric: state_accuracy}
      - {title: Compression, metric: compression_precision}
      - {title: Distinction, metric: distinction_recall}
      - {title: State edits, metric: intervention_success}
    baselines: [oracle]
    compare: [rows]
