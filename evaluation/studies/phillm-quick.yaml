name: PhiLLM, quickly
description: >-
  PhiLLM's main methods with SmolLM2-135M, with less training and fewer items than its full study.
  Allow 25 minutes on two cores with bfloat16 instructions, and three times that without.
question: Can a small language model predict motion, and does that hold beyond its training range?
runs:
  - &usual
    world: &one {kind: point_mass, preset: simple, objects: 1}
    model: &small {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
    diagnostics: [{kind: accuracy, n: 20, splits: [id, ood_mag]}]
  - <<: *usual
    model: {<<: *small, batch_size: 200}
    method: {kind: stepwise, steps: 400, dev_checks: 1}
    diagnostics: &all [{kind: accuracy, n: 40}]
  - <<: *usual
    method: {kind: lora, steps: 300, learning_rate: 0.0015, dev_checks: 1}
    diagnostics: [{kind: accuracy, n: 40}, {kind: probe, n: 50, splits: [id]}]
  - {<<: *usual, model: law_module, diagnostics: *all}
  - {<<: *usual, model: {kind: law_module, shuffle: true}, diagnostics: *all}
  - {<<: *usual, method: linear_head}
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
views:
  - title: Accuracy of SmolLM2-135M with each method
    caption: >-
      Selective is trained and tested on scenes of one or two objects, and the others on one, so
      each result has baselines on its own items. The baseline coast ignores all forces, and copy
      repeats the start. Bars are 95% intervals.
    metric: accuracy
    where: {world: point_mass, model: hf}
    rows:
      - {title: Zero-shot, where: {method: zero_shot}}
      - {title: Linear head, where: {method: linear_head}}
      - {title: LoRA, where: {method: lora}}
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
