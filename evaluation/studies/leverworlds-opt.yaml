name: LeverWorlds with OPT
description: >-
  The fine-tuning of the LeverWorlds paper: five sizes of OPT in 4 bits, with one pass over 12 to
  100,000 samples of a lever. It needs a GPU, and the quantization extra.
question: How many samples does OPT need to estimate which way a lever tips, and does size help?
grid:
  world: lever
  models:
    - {kind: hf, name: facebook/opt-125m, quantization: 4bit}
    - {kind: hf, name: facebook/opt-350m, quantization: 4bit}
    - {kind: hf, name: facebook/opt-1.3b, quantization: 4bit}
    - {kind: hf, name: facebook/opt-2.7b, quantization: 4bit}
    - {kind: hf, name: facebook/opt-6.7b, quantization: 4bit}
  methods:
    - &lora
      kind: lora
      samples: 12
      steps: 3
      batch_size: 4
      learning_rate: 0.0002
      rank: 64
      alpha: 16
      targets: [q_proj, v_proj]
      dev_checks: 1
    - {<<: *lora, samples: 100, steps: 25}
    - {<<: *lora, samples: 1000, steps: 250}
    - {<<: *lora, samples: 10000, steps: 2500}
    - {<<: *lora, samples: 100000, steps: 25000}
  diagnostics: [tv_distance, structure, probe]
  seeds: [0, 1, 2]
views:
  - title: Error against the number of samples
    caption: The TV distance is 0 for the true probabilities. Bars are 95% intervals.
    show: plot
    metric: tv
    rows:
      - {title: OPT-125M, where: {model.name: facebook/opt-125m}}
      - {title: OPT-350M, where: {model.name: facebook/opt-350m}}
      - {title: OPT-1.3B, where: {model.name: facebook/opt-1.3b}}
      - {title: OPT-2.7B, where: {model.name: facebook/opt-2.7b}}
      - {title: OPT-6.7B, where: {model.name: facebook/opt-6.7b}}
    columns: method.samples
    baselines: [uniform]
    compare: [rows, columns]
