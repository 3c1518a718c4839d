name: Size and method
description: >-
  Three sizes of a small network learn one ball's motion from scratch, in three ways: one step at a
  time in a harness, by calling the simulator, and by answering at once. It needs no download, and
  takes under 15 minutes on two cores.
question: What lets a network predict motion, its size or the way in which it works?
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models:
    - {kind: scratch, size: tiny}
    - {kind: scratch, size: tiny, layers: 3}
    - {kind: scratch, size: small}
  methods:
    - {kind: stepwise, working: columns, steps: 700, batch_size: 16, dev_items: 32}
    - {kind: selective, cost: 0, steps: 700, batch_size: 8, dev_items: 16, threshold_items: 8}
    - {kind: finetune, steps: 700, batch_size: 8, dev_items: 16}
  diagnostics: [{kind: accuracy, n: 100}]
views:
  - title: Accuracy by method and size
    caption: >-
      The questions are like those of training; the study's page also goes beyond them. Answering at
      once is the method Fine-tune, and step by step is Stepwise. To call the simulator (Selective),
      a network must copy every number of the question. The baseline coast ignores all forces. Bars
      are 95% intervals.
    metric: accuracy
    rows: &methods
      - {title: Answering at once, where: {method: finetune}}
      - {title: Step by step, where: {method: stepwise}}
      - {title: Calling the simulator, where: {method: selective}}
    columns:
      - {title: Tiny, where: {model.size: tiny, model.layers: null}}
      - {title: Tiny with 3 layers, where: {model.layers: 3}}
      - {title: Small, where: &largest {model.size: small}}
    baselines: [coast]
    compare: [rows, columns, baselines]
  - title: The largest network beyond its training range
    caption: >-
      The simulator is exact, so a call fails only if the network miswrites it. The harness of step
      by step rescales the numbers and shows one ball at a time.
    metric: accuracy
    where: *largest
    rows: *methods
    columns:
      - {title: In distribution, split: id}
      - {title: Larger magnitudes, split: ood_mag}
      - {title: Longer horizons, split: ood_hor}
      - {title: More objects, split: ood_obj}
      - {title: Collisions, split: ood_col}
    baselines: [copy, coast]
    compare: [baselines]
