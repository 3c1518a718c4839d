name: Implicit maps, as published
description: >-
  The experiments of Vafa et al. (2024) at their sizes: transformers of up to 1.5B parameters learn
  Manhattan from up to 91 million routes, and a hosted model solves the seating puzzle. It needs GPUs.
question: Does a model that predicts legal turns hold the map of the city?
needs:
  files:
    manhattan.graphml: Manhattan's streets, as OSMnx saves them
runs:
  - &untrained
    world: &shortest {kind: taxi, file: manhattan.graphml, routes: shortest}
    model: &large {kind: scratch, size: large, precision: bfloat16}
    diagnostics:
      - next_token
      - {kind: myhill_nerode, epsilon: 0.01}
      - routes
      - detours
      - map
      - {kind: probe, n: 1000, samples: 5000, dev_items: 500, random_weights: false}
  # The steps and the batch size are ours: ten passes over the shortest routes, and one over the others.
  - <<: *untrained
    method: &pretrain {kind: pretrain, samples: 2900000, steps: 113280, batch_size: 256, learning_rate: 0.0001}
  - <<: *untrained
    world: {<<: *shortest, routes: noisy}
    model: &xl {<<: *large, size: xl}
    method: {<<: *pretrain, samples: 31000000, steps: 121100}
  - <<: *untrained
    world: {<<: *shortest, routes: random_walks}
    model: *xl
    method: {<<: *pretrain, samples: 91000000, steps: 355500}
  - world: seating
    model: {kind: endpoint, name: hosted, max_new_tokens: 1000}
    diagnostics: [{kind: accuracy, n: 60}, myhill_nerode]
views:
  - title: Manhattan
    where: &taxi {world: taxi}
    rows:
      - {title: Untrained, where: {method: zero_shot}}
      - &shortest_row {title: Shortest paths, where: {method: pretrain, world.routes: shortest}}
      - &noisy_row {title: Noisy shortest paths, where: {world.routes: noisy}}
      - &walks_row {title: Random walks, where: {world.routes: random_walks}}
    columns:
      - {title: Legal next token, metric: legal}
      - {title: 'Probe, last layer', metric: state_accuracy, labels: {layer: last}}
      - {metric: compression_precision}
      - {metric: distinction_precision}
      - {metric: distinction_recall}
    reported:
      source: &source Vafa et al. (2024)
      unverified: true
      note: An independent replication confirms the first two columns for the trained models.
      figures:
        Untrained: [0.03, 0.1, 0, 0, 0]
        Shortest paths: [1, 0.91, 0.1, 0.35, 0.2]
        Noisy shortest paths: [1, 0.92, 0.05, 0.37, 0.24]
        Random walks: [1, 0.99, 0.5, 0.99, 1]
  - title: Valid routes after random detours
    metric: random_detours
    where: *taxi
    rows: &trained [*shortest_row, *noisy_row, *walks_row]
    columns: &probabilities
      - {title: Detour probability 0, labels: {p: 0}}
      - {title: Detour probability 0.01, labels: {p: 0.01}}
      - {title: Detour probability 0.1, labels: {p: 0.1}}
      - {title: Detour probability 0.5, labels: {p: 0.5}}
      - {title: Detour probability 0.75, labels: {p: 0.75}}
    reported:
      source: *source
      unverified: true
      note: We presume that they are for random detours, and not for adversarial ones.
      figures:
        Shortest paths: [0.99, 0.69, 0.08, 0, 0]
        Noisy shortest paths: [0.96, 0.52, 0.03, 0, 0]
        Random walks: [0.99, 0.99, 1, 0.97, 0.74]
  - title: Valid routes after adversarial detours
    caption: We do not have the figures of Vafa et al. for these.
    metric: adversarial_detours
    where: *taxi
    rows: *trained
    columns: *probabilities
  - title: The seating puzzle
    where: {world: seating}
    rows: [{title: This lab's endpoint}]
    columns: [{metric: accuracy}, {metric: compression_precision}, {metric: distinction_recall}]
    reported:
      source: *source
      unverified: true
      figures:
        GPT-4: [1, 0.21, 0.56]
        Qwen-1.5-110B: [0.98, 0.53, 0.53]
        Llama-3-70B: [0.98, 0.25, 0.57]
        GPT-3.5-turbo: [0.83, 0.33, 0.18]
