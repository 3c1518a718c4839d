name: Starter
description: >-
  Two small models, zero-shot and after LoRA, on one ball in one dimension.
  It takes about half an hour on two cores.
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models:
    - {kind: hf, name: EleutherAI/pythia-70m}
    - {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
  methods:
    - {kind: zero_shot}
    - {kind: lora, steps: 600, batch_size: 8, learning_rate: 0.0015}
  diagnostics: [{kind: accuracy, n: 100}]
