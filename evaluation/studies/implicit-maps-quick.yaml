name: Implicit maps, quickly
description: >-
  Small transformers learn to drive in a generated city from three kinds of route, and to play
  Othello and the seating puzzle. Allow ten minutes on two cores.
question: Does a model that predicts legal turns hold the map of the city?
runs:
  - &taxi
    world: {kind: taxi, routes: shortest}
    model: &network {kind: scratch, size: tiny, layers: 3}
    method: {kind: pretrain, steps: 700, batch_size: 64, samples: 44800, learning_rate: 0.003}
    diagnostics:
      - next_token
      - {kind: probe, n: 200}
      - &trials {kind: myhill_nerode, n: 50}
      - routes
      # Routes here are a fifth as long as Manhattan's, so p = 0.01 (Vafa et al.) is too rare.
      - &detours {kind: detours, p: 0.1}
      - {kind: map, n: 500}
  - {<<: *taxi, world: {kind: taxi, routes: noisy}}
  - {<<: *taxi, world: {kind: taxi, routes: random_walks}}
  - world: {kind: taxi, routes: shortest}
    model: {kind: baseline, name: shortest_path}
    diagnostics: [next_token, *trials, routes, *detours]
  - world: othello
    model: *network
    method: {kind: pretrain, steps: 300, batch_size: 16, samples: 4800, learning_rate: 0.003, dev_items: 100}
    diagnostics:
      - {kind: next_token, n: 200}
      - {kind: probe, samples: 300, dev_items: 50}
      - {kind: myhill_nerode, n: 25, distinction_suffixes: 30}
  - world: seating
    model: *network
    method: {kind: pretrain, steps: 150, learning_rate: 0.003}
    diagnostics: [{kind: next_token, n: 200}, {kind: probe, n: 200}, *trials]
views:
  - title: Tests of three transformers that drive in one city
    caption: Each was trained on one kind of route. The last three tests need the city's map. Bars are 95% intervals.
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
