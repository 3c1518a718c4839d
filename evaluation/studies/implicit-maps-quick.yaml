name: Implicit maps, quickly
description: >-
  Small transformers learn to drive in a generated city from three kinds of route, and to play
  Othello and the seating puzzle. Allow ten minutes on two cores.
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
