name: Size and method
description: >-
  Three sizes of a small network learn one ball's motion from scratch: by answering at once, by
  writing their own working, and one step at a time in a harness. It needs no download, and takes
  under 15 minutes on two cores.
question: What lets a network predict motion, its size or the way in which it works?
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models:
    - {kind: scratch, size: tiny, attention_window: 96}
    - {kind: scratch, size: small, attention_window: 96}
    - {kind: scratch, size: small, layers: 4, attention_window: 96}
  methods:
    - {kind: stepwise, steps: 800, batch_size: 12, dev_items: 32}
    - {kind: finetune, steps: 500, batch_size: 8, dev_items: 32}
    - {kind: scratchpad, working: columns, steps: 1200, batch_size: 4, dev_items: 16}
  diagnostics: [{kind: accuracy, n: 100}]
