name: PhiLLM
description: >-
  Every method of PhiLLM, and two that go beyond it, with SmolLM2-135M. Allow an hour and a half on
  two cores with bfloat16 instructions, and three times that without.
question: Can a small language model predict motion, and does that hold beyond its training range?
runs:
  - &usual
    world: &one {kind: point_mass, preset: simple, objects: 1}
    model: &small {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
    diagnostics: &near [{kind: accuracy, n: 50, splits: [id, ood_mag]}]
  - <<: *usual
    model: {<<: *small, batch_size: 200}
    method: {kind: stepwise, steps: 1000, dev_checks: 2}
    diagnostics: &all [{kind: accuracy, n: 200}]
  - <<: *usual
    label: lora
    method: {kind: lora, steps: 400, learning_rate: 0.0015, dev_checks: 2}
    diagnostics: [{kind: accuracy, n: 200}, {kind: probe, n: 100, splits: [id, ood_mag]}]
  # This trains for as long as the plain LoRA above. Its answers to OOD items are long, so a later
  # run tests only a few of those.
  - <<: *usual
    label: scratchpad
    method: {kind: scratchpad, steps: 215, learning_rate: 0.0015, dev_checks: 2}
    diagnostics: &inside [{kind: accuracy, n: 200, splits: [id]}]
  - world: *one
    model: &tuned {kind: run, id: lora}
    method: {kind: selective, steps: 60, learning_rate: 0.0005, cost: 0.7, dev_checks: 1}
    diagnostics: *inside
  # Only the last ten layers are trained, on one and two objects. That generalises best to more.
  - world: {kind: point_mass, preset: simple}
    model: *small
    method:
      kind: selective
      cost: 0
      steps: 100
      batch_size: 4
      learning_rate: 0.0015
      dev_checks: 1
      dev_items: 4
      targets: [
        layers.20, layers.21, layers.22, layers.23, layers.24,
        layers.25, layers.26, layers.27, layers.28, layers.29,
      ]
    diagnostics: [{kind: accuracy, n: 60}]
  - world: *one
    model: {kind: run, id: scratchpad}
    diagnostics: [{kind: accuracy, n: 20, splits: [ood_mag, ood_hor, ood_obj, ood_col]}]
  - world: *one
    model: *tuned
    method: {kind: probe_guided, steps: 20, learning_rate: 0.0002, probe_samples: 200, dev_checks: 1}
    diagnostics: *inside
  - {<<: *usual, model: law_module, diagnostics: *all}
  - {<<: *usual, model: {kind: law_module, shuffle: true}, diagnostics: *all}
  - {<<: *usual, method: linear_head}
  - {<<: *usual, method: kernel_edit, diagnostics: [{kind: accuracy, n: 50, splits: [id]}]}
  - {world: weights, model: *small, diagnostics: [{kind: accuracy, n: 40}]}
  - world: weights
    model: *small
    method: {kind: lora, steps: 60, dev_checks: 1, dev_items: 8}
    diagnostics: [{kind: accuracy, n: 100}]
views:
  - title: Accuracy of SmolLM2-135M with each method
    caption: The baseline coast ignores all forces, and copy repeats the start. Bars are 95% intervals.
    metric: accuracy
    where: {world: point_mass, model: hf}
    rows:
      - {title: Zero-shot, where: {method: zero_shot, accuracy.n: 50}}
      - {title: Linear head, where: {method: linear_head}}
      - {title: LoRA, where: {method: lora}}
      - {title: Probe-guided LoRA, where: {method: probe_guided}}
      - {title: Scratchpad, where: {method: scratchpad}}
      - {title: Scratchpad under shift, where: {earlier method 1.kind: scratchpad}}
      - {title: Stepwise, where: {method: stepwise}}
      - {title: Selective <sim>, where: {method: selective, method.cost: 0}}
    columns: &splits
      - {title: In distribution, split: id}
      - {title: Larger magnitudes, split: ood_mag}
      - {title: Longer horizons, split: ood_hor}
      - {title: More objects, split: ood_obj}
      - {title: Collisions, split: ood_col}
    baselines: [copy, coast]
    compare: [baselines]
  - title: Accuracy of a module that is built on the law
    metric: accuracy
    where: {model: law_module}
    rows:
      - {title: Law module, where: {model.shuffle: false}}
      - {title: Shuffled law module, where: {model.shuffle: true}}
    columns: *splits
    baselines: [copy, coast]
    compare: [baselines]
