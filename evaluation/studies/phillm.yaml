name: PhiLLM
description: >-
  Two sizes of SmolLM2, zero-shot and after LoRA, on one ball in one dimension.
  About half an hour on two cores.
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models:
    - {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
    - {kind: hf, name: HuggingFaceTB/SmolLM2-360M-Instruct}
  methods:
    - {kind: zero_shot}
    - {kind: lora, steps: 500}
  diagnostics: [{kind: accuracy, n: 50}]
