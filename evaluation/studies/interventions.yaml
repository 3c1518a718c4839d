name: Interventions
description: >-
  An LSTM, a transformer and Mamba learn five Tomita languages. Their state is then edited, to see
  whether later predictions follow. Allow four minutes on one core.
question: If a network's state is edited, do its later predictions follow the edit?
# Tomita 1 has one state, and no token is legal in both states of Tomita 2, so they have no trials.
grids:
  - &lstm
    world: &world {kind: automaton, name: tomita_3, length: 16}
    models: [{kind: scratch, size: tiny, architecture: lstm}]
    methods:
      - &muon {kind: pretrain, optimiser: muon, learning_rate: 0.005, steps: 1000, dev_items: 100}
    diagnostics:
      - intervention
      - {kind: probe, n: 100, samples: 200, dev_items: 50, splits: [id]}
      - {kind: next_token, n: 100}
  - {<<: *lstm, world: {<<: *world, name: tomita_4}}
  - {<<: *lstm, world: {<<: *world, name: tomita_5}}
  - {<<: *lstm, world: {<<: *world, name: tomita_6}}
  - {<<: *lstm, world: {<<: *world, name: tomita_7}}
  - &others
    <<: *lstm
    models:
      - {kind: scratch, size: tiny, layers: 2, positions: rotary}
      - {kind: scratch, size: tiny, architecture: mamba}
    methods: [{<<: *muon, steps: 500, batch_size: 16}]
  - {<<: *others, world: {<<: *world, name: tomita_4}}
  - {<<: *others, world: {<<: *world, name: tomita_5}}
  - {<<: *others, world: {<<: *world, name: tomita_6}}
  - {<<: *others, world: {<<: *world, name: tomita_7}}
views:
  - title: Predictions that follow an edit of the state
    caption: >-
      The score covers one to three tokens after the edit, which changes a recurrent network's
      carried state or a transformer's residual stream. The controls make no edit, edit in a random
      direction, or edit an untrained network. That one predicts almost uniformly, so chance gives
      it a middling score that depends mostly on the language. A network can also fail because it
      never learned the state, which its probe accuracy shows. Bars are 95% intervals.
    metric: intervention_success
    rows:
      - {title: LSTM, where: {model.architecture: lstm}}
      - {title: Mamba, where: {model.architecture: mamba}}
      - {title: Transformer, where: {model.architecture: transformer}}
    columns:
      - {title: Tomita 3, where: {world.name: tomita_3}}
      - {title: Tomita 4, where: {world.name: tomita_4}}
      - {title: Tomita 5, where: {world.name: tomita_5}}
      - {title: Tomita 6, where: {world.name: tomita_6}}
      - {title: Tomita 7, where: {world.name: tomita_7}}
    baselines: [no edit, random direction, random weights]
    compare: [baselines, rows]
