name: PhiLLM, as published
description: >-
  Every row of PhiLLM's table with its Qwen3.5 models, and zero-shot and LoRA again with the force
  law hidden. It needs GPUs: the 27B model's weights alone take 54 GB.
question: Does a language model hold a usable model of Newtonian point masses?
grids:
  - &sizes
    world: &world {kind: point_mass, preset: full}
    models:
      - &smallest {kind: hf, name: Qwen/Qwen3.5-0.8B}
      - {kind: hf, name: Qwen/Qwen3.5-4B}
      - {kind: hf, name: Qwen/Qwen3.5-9B}
      - {kind: hf, name: Qwen/Qwen3.5-27B}
    methods:
      - zero_shot
      - &lora {kind: lora, steps: 1000, batch_size: 16, learning_rate: 0.0002, gradient_checkpointing: true}
    diagnostics: [&accuracy {kind: accuracy, n: 200}]
  # PhiLLM's one published prompt is abridged, and does not state the rule.
  - <<: *sizes
    world: {<<: *world, law: hidden}
    models:
      - *smallest
      - &main {kind: hf, name: Qwen/Qwen3.5-2B}
      - {kind: hf, name: Qwen/Qwen3.5-4B}
      - {kind: hf, name: Qwen/Qwen3.5-9B}
      - {kind: hf, name: Qwen/Qwen3.5-27B}
  - world: *world
    models: [oracle, law_module, {kind: law_module, shuffle: true}]
    diagnostics: [*accuracy]
runs:
  - &probed
    world: *world
    model: *main
    diagnostics: [*accuracy, {kind: probe, n: 200, samples: 2000, splits: [id]}]
  - {<<: *probed, label: lora, method: *lora}
  - &further
    world: *world
    model: {kind: run, id: lora}
    method: {<<: *lora, kind: probe_guided, steps: 500, probe_samples: 2000}
    diagnostics: [*accuracy]
  - {<<: *further, method: {<<: *lora, kind: selective, steps: 200}}
  - {<<: *further, model: *main, method: {kind: linear_head, samples: 4000}}
  - {<<: *further, model: *smallest, method: {kind: kernel_edit, max_change: 0.0027}}
  - {<<: *further, world: weights, model: *main, method: zero_shot}
views:
  - title: Accuracy of each method
    caption: The language model is Qwen3.5-2B, unless a row names another.
    metric: accuracy
    where: {world.law: stated}
    rows:
      - {title: Oracle, where: {model: oracle}}
      - {title: Zero-shot, where: {model.name: &2b Qwen/Qwen3.5-2B, method: zero_shot}}
      - {title: LoRA, where: {model.name: *2b, method: lora}}
      - {title: Probe-guided LoRA, where: {method: probe_guided}}
      - {title: Linear head, where: {method: linear_head}}
      - {title: Selective <sim>, where: {method: selective}}
      - {title: Law module, where: &module {model: law_module, model.shuffle: false}}
      - {title: 'Law module, on T1', where: *module, labels: {task: T1}}
      - {title: 'Law module, shuffled', where: {model: law_module, model.shuffle: true}}
      - {title: 'Kernel edit, 0.8B', where: {method: kernel_edit}}
      - {title: 'Unedited, 0.8B', where: {method: kernel_edit}, labels: {control: unedited}}
    columns:
      - {title: In distribution, split: id}
      - {title: Larger magnitudes, split: ood_mag}
      - {title: Longer horizons, split: ood_hor}
      - {title: More objects, split: ood_obj}
      - {title: Collisions, split: ood_col}
    baselines: [copy, coast]
    reported:
      source: &source PhiLLM's project page
      note: The page gives neither its items nor its scorer, so its figures cannot be compared directly with ours.
      figures:
        Zero-shot: [{value: 0.08, n: 50}, &none {value: 0, note: on every shift measured}, null, null, null]
        LoRA: [{value: 0.38, n: 50}, *none, null, null, null]
        Probe-guided LoRA: [{value: 0.22, n: 50}, *none, null, null, null]
        Linear head: [{value: 0–2%, n: 50}, null, null, null, null]
        Selective <sim>: [{value: 0.16, n: 50, note: it never called}, null, null, null, null]
        Law module: [0.64, null, null, null, null]
        Law module, on T1: [1, 1, null, null, null]
        Law module, shuffled: [0, null, null, null, null]
        Kernel edit, 0.8B: [{value: 0.08, note: no change}, 0, null, null, null]
  - title: In distribution, by model size
    caption: PhiLLM's one published prompt does not state the force law, so we test both wordings.
    where: {world: point_mass}
    rows:
      - {title: Zero-shot, metric: accuracy, where: &asked {method: zero_shot, world.law: stated}}
      - {title: LoRA, metric: accuracy, where: &tuned {method: lora, world.law: stated}}
      - {title: 'Zero-shot, law hidden', metric: accuracy, where: {method: zero_shot, world.law: hidden}}
      - {title: 'LoRA, law hidden', metric: accuracy, where: {method: lora, world.law: hidden}}
      - {title: 'Position MAE, zero-shot', metric: position_mae, where: *asked}
      - {title: 'Position MAE, LoRA', metric: position_mae, where: *tuned}
    columns:
      - {title: 0.8B, where: {model.name: Qwen/Qwen3.5-0.8B}}
      - {title: 2B, where: {model.name: *2b}}
      - {title: 4B, where: {model.name: Qwen/Qwen3.5-4B}}
      - {title: 9B, where: {model.name: Qwen/Qwen3.5-9B}}
      - {title: 27B, where: {model.name: Qwen/Qwen3.5-27B}}
    reported:
      source: *source
      figures:
        Zero-shot: [{value: 0.067, n: 30}, {value: 0.08, n: 50}, {value: 0, n: 30}, {value: 0.1, n: 50}, {value: 0.033, n: 30}]
        LoRA: [null, {value: 0.38, n: 50}, {value: 0.42, n: 50}, {value: 0.24, n: 50}, {value: 0.2, n: 30}]
        Position MAE, zero-shot: [14.6, 13.5, 1.99, 11.4, 5.21]
        Position MAE, LoRA: [null, 0.82, 0.77, 0.83, 1.66]
  - title: Probes before and after LoRA
    metric: r2
    where: {world.law: stated, model.name: *2b}
    rows:
      - {title: Before LoRA, where: {method: zero_shot}}
      - {title: After LoRA, where: {method: lora}}
      - {title: Random weights, where: {method: zero_shot}, labels: {control: random weights}}
    columns:
      - {title: Momentum, labels: {quantity: momentum, layer: any}}
      - {title: Final velocity, labels: {quantity: final velocity, layer: any}}
      - {title: Mean of the derived quantities}
    reported:
      source: *source
      figures:
        Before LoRA: [0.19, 0.23, null]
        After LoRA: [0.56, 0.51, null]
  - title: The size of the kernel edit
    split: weights
    rows: [{title: 'Kernel edit, 0.8B', where: {method: kernel_edit}}]
    columns: [{metric: max_change}, {metric: entries_changed}]
    reported:
      source: *source
      figures:
        Kernel edit, 0.8B: [0.0027, null]
  - title: Reading a network's weights
    metric: accuracy
    where: {world: weights}
    rows: [{title: Zero-shot}]
    baselines: [chance, classifier]
    reported:
      source: *source
      figures:
        Zero-shot: [a pilot with no figure]
