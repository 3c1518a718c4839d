name: The physics
question: Does it learn the physics?
description: >-
  A tiny network learns one time step of a ball's motion, and a harness chains the steps. It must
  beat a guess that ignores the force, also at larger magnitudes and over more steps.
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models: [{kind: scratch, size: tiny, attention_window: 96}]
  methods: [{kind: stepwise, working: columns, steps: 700, batch_size: 12, dev_items: 32, dev_checks: 1}]
  diagnostics: [{kind: accuracy, n: 60, splits: [id, ood_mag, ood_hor]}]
views:
  - title: Accuracy
    caption: The baseline coast ignores the force.
    metric: accuracy
    rows: model
    columns:
      - {title: In distribution, split: id}
      - {title: Larger magnitudes, split: ood_mag}
      - {title: Longer horizons, split: ood_hor}
    baselines: [coast]
