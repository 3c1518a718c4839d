name: Rules or patterns
description: >-
  Three sizes of transformer, three position encodings and an LSTM learn three regular languages,
  and are tested on strings four times as long. It takes about twenty minutes on two cores.
grids:
  - &sweep
    world: {kind: automaton, name: tomita_3}
    models:
      - &tiny {kind: scratch, size: tiny}
      - &learned {kind: scratch, size: small}
      - {kind: scratch, size: medium}
      - &rotary {kind: scratch, size: small, positions: rotary}
      - &none {kind: scratch, size: small, positions: none}
      - &lstm {kind: scratch, size: small, architecture: lstm}
    methods:
      - {kind: pretrain, steps: 600, batch_size: 16, learning_rate: 0.001, dev_items: 200}
    diagnostics:
      - {kind: length, n: 100}
      - {kind: next_token, n: 200}
      - {kind: same_state, walks: 50}
      - myhill_nerode
    seeds: [0, 1, 2]
  - <<: *sweep
    world: {kind: automaton, regex: (0|1)*01}
    models: [*tiny, *learned, *rotary, *none, *lstm]
  # The control: does discarding long training strings cause a model not to end its strings?
  - <<: *sweep
    world: {kind: automaton, regex: (0|1)*01, long_strings: discard}
    models: [*learned, *rotary, *lstm]
  - <<: *sweep
    world: {kind: automaton, name: parity}
    models: [*learned, *rotary, *lstm]
