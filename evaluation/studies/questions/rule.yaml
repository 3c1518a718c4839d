name: The rule
question: Does it learn the rule?
description: >-
  A transformer and an LSTM learn a regular language. A model that holds the rule predicts legal
  tokens, and also treats two strings alike whenever they reach the same state.
grid:
  world: {kind: automaton, name: tomita_3, length: 24}
  models:
    - {kind: scratch, size: tiny, layers: 2}
    - {kind: scratch, size: tiny, architecture: lstm}
  methods: [{kind: pretrain, steps: 600, batch_size: 16, dev_items: 100}]
  diagnostics: [{kind: next_token, n: 200}, myhill_nerode]
views:
  - title: Equal states, different states and legal tokens
    caption: Counting short runs of tokens, as ngram does, is enough to predict legal tokens.
    rows: model
    columns: [{metric: compression_precision}, {metric: distinction_recall}, {metric: legal}]
    compare: [rows, baselines]
    baselines: [oracle, ngram]
