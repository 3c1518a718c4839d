name: PhiLLM
description: >-
  Every method of PhiLLM, and two that go beyond it, with SmolLM2-135M.
  It takes one to three hours on two cores.
runs:
  - &usual
    world: &one {kind: point_mass, preset: simple, objects: 1}
    model: &small {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
    diagnostics: [{kind: accuracy, n: 100}]
  - {<<: *usual, model: law_module}
  - {<<: *usual, model: {kind: law_module, shuffle: true}}
  - {<<: *usual, method: linear_head}
  - <<: *usual
    method: kernel_edit
    diagnostics: &near [{kind: accuracy, n: 100, splits: [id, ood_mag]}]
  - <<: *usual
    label: lora
    method: {kind: lora, steps: 160, learning_rate: 0.0015}
    diagnostics: [{kind: accuracy, n: 200, splits: [id, ood_mag]}, {kind: probe, n: 50}]
  - world: *one
    model: &tuned {kind: run, id: lora}
    method: {kind: selective, steps: 60, learning_rate: 0.0005, cost: 0.7}
    diagnostics: &inside [{kind: accuracy, n: 200, splits: [id]}]
  # With one and two objects in training, so that calls can carry over to more.
  - world: {kind: point_mass, preset: simple}
    model: *tuned
    method: {kind: selective, steps: 40, learning_rate: 0.0005, cost: 0}
    diagnostics: &few [{kind: accuracy, n: 50}]
  # As long in training as the plain LoRA above. Its answers to OOD items are long, so it meets few.
  - <<: *usual
    label: scratchpad
    method: {kind: scratchpad, steps: 86, learning_rate: 0.0015}
    diagnostics: *inside
  - {world: *one, model: {kind: run, id: scratchpad}, diagnostics: *few}
  - world: *one
    model: *tuned
    method: {kind: probe_guided, steps: 25, learning_rate: 0.0005, probe_samples: 300}
    diagnostics: *near
  - {world: weights, model: *small, diagnostics: *few}
  - {world: weights, model: *small, method: {kind: lora, steps: 30}, diagnostics: *inside}
  - <<: *usual
    model: {<<: *small, batch_size: 200}
    method: {kind: stepwise, steps: 440}
    diagnostics: [{kind: accuracy, n: 200}]
