name: Rules or patterns, quickly
description: >-
  Small transformers and an LSTM learn two regular languages, and take every test of automata.
  Allow five or six minutes on two cores.
grids:
  - &sweep
    world: {kind: automaton, name: tomita_3}
    models:
      - {kind: scratch, size: tiny}
      - {kind: scratch, size: small}
      - &rotary {kind: scratch, size: tiny, positions: rotary}
      - {kind: scratch, size: tiny, positions: none}
      - &lstm {kind: scratch, size: tiny, architecture: lstm}
    methods:
      - {kind: pretrain, steps: 400, batch_size: 16, learning_rate: 0.0015, dev_items: 200}
    diagnostics:
      - {kind: length, n: 100}
      - {kind: next_token, n: 200}
      - {kind: same_state, walks: 50}
      - {kind: probe, samples: 300}
      - {kind: myhill_nerode, n: 50}
      - extraction
    seeds: [0, 1]
  - {<<: *sweep, world: {kind: automaton, regex: (0|1)*01}}
  - <<: *sweep
    world: {kind: automaton, regex: (0|1)*01, long_strings: discard}
    models: [*rotary, *lstm]
