name: Rules or patterns
description: >-
  Three sizes of transformer, three position encodings and an LSTM learn three regular languages,
  and are tested on strings four times as long. It takes about twenty minutes on two cores.
question: Does a network learn a language's rule, or patterns that fail on longer strings?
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
views:
  - &longer
    title: Error on longer strings of Tomita 3
    caption: The error is 0 for a model that has the rule. The baseline ngram knows only local patterns.
    metric: length.excess_cross_entropy
    where: {world.name: tomita_3, world.regex: null, model.size: small}
    rows:
      - {title: LSTM, where: {model.architecture: lstm}}
      - {title: Transformer (learned positions), where: {model.architecture: transformer, model.positions: learned}}
      - {title: Transformer (rotary positions), where: {model.positions: rotary}}
      - {title: Transformer (no positions), where: {model.positions: none}}
    columns:
      - {title: Training lengths, split: id}
      - {title: Twice the length, split: ood_2x}
      - {title: Four times the length, split: ood_4x}
    baselines: [ngram]
    compare: [baselines]
  - <<: *longer
    title: Error on longer strings of (0|1)*01
    where: {world.regex: (0|1)*01, world.long_strings: cut, model.size: small}
