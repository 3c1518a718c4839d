name: Rules or patterns, quickly
description: >-
  Small transformers and an LSTM learn two regular languages, and take every test of automata.
  Allow five or six minutes on two cores.
question: Does a network learn a language's rule, or patterns that fail on longer strings?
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
views:
  - &longer
    title: Error on longer strings of Tomita 3
    caption: >-
      The error is 0 for a model that has the rule. The baseline ngram knows only the last few
      tokens, which suffices for (0|1)*01 and not for Tomita 3. The 95% intervals cover the choice
      of seeds, so with two seeds they are wide.
    metric: length.excess_cross_entropy
    where: {world.name: tomita_3, world.regex: null, model.size: tiny}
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
    where: {world.regex: (0|1)*01, world.long_strings: cut, model.size: tiny}
