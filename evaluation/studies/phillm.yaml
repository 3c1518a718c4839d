name: PhiLLM
description: >-
  Every method of PhiLLM, and two that go beyond it, with SmolLM2-135M. Allow about two hours on
  two cores with bfloat16 instructions, and three times as long without.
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
    method: {kind: lora, steps: 600, learning_rate: 0.0015}
    diagnostics: [{kind: accuracy, n: 200}, {kind: probe, n: 100}]
  - world: *one
    model: &tuned {kind: run, id: lora}
    method: {kind: probe_guided, steps: 100, learning_rate: 0.0005}
    diagnostics: *near
  - world: *one
    model: *tuned
    method: {kind: selective, steps: 100, learning_rate: 0.0005, cost: 0.6}
    diagnostics: [{kind: accuracy, n: 200, splits: [id]}]
  # With one and two objects in training, so that calls can carry over to more.
  - world: {kind: point_mass, preset: simple}
    model: *tuned
    method: {kind: selective, steps: 50, learning_rate: 0.0005, cost: 0}
    diagnostics: [{kind: accuracy, n: 100}]
  # As long in training as the plain LoRA above.
  - <<: *usual
    method: {kind: scratchpad, steps: 320, learning_rate: 0.0015}
    diagnostics: &wide [{kind: accuracy, n: 200}]
  - {<<: *usual, method: {kind: stepwise, steps: 1100}, diagnostics: *wide}
  - {world: weights, model: *small, diagnostics: *wide}
  - {world: weights, model: *small, method: {kind: lora, steps: 150}, diagnostics: *wide}
