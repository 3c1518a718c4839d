name: PhiLLM
description: >-
  Every method of PhiLLM, and two that go beyond it, with SmolLM2-135M and little training. Allow
  an hour on two cores with bfloat16 instructions, and three without.
runs:
  - world: &one {kind: point_mass, preset: simple, objects: 1}
    model: &small {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
    label: lora
    method: {kind: lora, steps: 380, learning_rate: 0.0015}
    diagnostics:
      - {kind: accuracy, n: 200, splits: [id, ood_mag]}
      - {kind: probe, n: 100, splits: [id, ood_mag]}
  - world: *one
    model: &tuned {kind: run, id: lora}
    method: {kind: selective, steps: 60, learning_rate: 0.0005, cost: 0.7, dev_checks: 1, dev_items: 16, threshold_items: 80}
    diagnostics: [{kind: accuracy, n: 200, splits: [id]}]
  # With one and two objects in training, so that calls can carry over to more.
  - world: {kind: point_mass, preset: simple}
    model: *tuned
    method: {kind: selective, steps: 30, learning_rate: 0.0005, cost: 0, dev_checks: 1, dev_items: 8}
    diagnostics: [{kind: accuracy, n: 20}]
  - world: *one
    model: *tuned
    method: {kind: probe_guided, steps: 12, learning_rate: 0.0002, probe_samples: 200, dev_checks: 1, dev_items: 8}
    diagnostics: [{kind: accuracy, n: 100, splits: [id]}]
  - {world: weights, model: *small, diagnostics: [{kind: accuracy, n: 40}]}
  - world: weights
    model: *small
    method: {kind: lora, steps: 60, dev_checks: 1, dev_items: 8}
    diagnostics: [{kind: accuracy, n: 100}]
  - world: *one
    model: *small
    method: {kind: scratchpad, steps: 60, learning_rate: 0.0015, dev_checks: 1, dev_items: 8}
    diagnostics: [{kind: accuracy, n: 60, splits: [id, ood_mag]}]
