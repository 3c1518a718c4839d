name: Implicit maps
description: >-
  Transformers learn a city from shortest routes, noisy ones and random walks. Which map does each
  believe in? Othello and the seating puzzle are tested too. Allow ten to twenty minutes on two
  cores.
question: Does a model that predicts legal turns hold the map of the city?
runs:
  - &taxi
    world: {kind: taxi, routes: shortest}
    model: &network {kind: scratch, size: tiny, layers: 3}
    method: {kind: pretrain, steps: 2400, batch_size: 64, samples: 100000, learning_rate: 0.003}
    diagnostics:
      - next_token
      - {kind: probe, n: 200}
      - &trials {kind: myhill_nerode, n: 100}
      - routes
      # Routes here are a fifth as long as Manhattan's, so p = 0.01 (Vafa et al.) is too rare.
      - &detours {kind: detours, p: 0.1}
      - {kind: map, n: 1000}
  - {<<: *taxi, world: {kind: taxi, routes: noisy}}
  - {<<: *taxi, world: {kind: taxi, routes: random_walks}}
  - world: {kind: taxi, routes: shortest}
    model: {kind: baseline, name: shortest_path}
    diagnostics: [next_token, *trials, routes, *detours]
  - world: othello
    model: *network
    method: {kind: pretrain, steps: 1200, batch_size: 16, samples: 19200, learning_rate: 0.003, dev_items: 100}
    diagnostics:
      - {kind: next_token, n: 200}
      - {kind: probe, samples: 300, dev_items: 50}
      - {kind: myhill_nerode, n: 50, distinction_suffixes: 30}
  - world: seating
    model: *network
    method: {kind: pretrain, steps: 600, learning_rate: 0.003}
    diagnostics: [{kind: next_token, n: 200}, {kind: probe, n: 200}, *trials]
  - world: seating
    model: {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct, max_new_tokens: 64}
    diagnostics: [{kind: accuracy, n: 20}, {kind: myhill_nerode, n: 2}]
views:
  - title: Tests of three transformers that drive in one city
    caption: >-
      Each was trained on one kind of route. Compression asks whether routes to the same place are
      continued alike, and distinction whether different places are told apart. A guesser passes the
      first, so read them together. Detours force wrong turns. In the study's maps, compare false
      streets with each model's control, because long walks imply more of them. Bars are 95%
      intervals.
    where: {world: taxi, model: scratch}
    rows:
      - {title: Shortest-route model, where: {world.routes: shortest}}
      - {title: Noisy-route model, where: {world.routes: noisy}}
      - {title: Random-walk model, where: {world.routes: random_walks}}
    columns:
      - {title: Legal turns, metric: legal}
      - {title: Compression, metric: compression_precision}
      - {title: Distinction, metric: distinction_recall}
      - {title: Detours, metric: random_detours}
    baselines: [oracle]
    compare: [baselines, rows]
  - title: Othello and the seating puzzle
    where: {model: scratch}
    rows:
      - {title: Othello, where: {world: othello}}
      - {title: Seating puzzle, where: {world: seating}}
    columns:
      - {title: Legal moves, metric: legal}
      - {title: Compression, metric: compression_precision}
      - {title: Distinction, metric: distinction_recall}
    baselines: [oracle]
    compare: [baselines]
