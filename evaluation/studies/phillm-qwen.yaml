name: PhiLLM's Qwen3.5 grid
description: >-
  Qwen3.5 from 0.8B to 27B, zero-shot and after LoRA, on all three tasks. It needs GPUs:
  the 27B model's weights alone take 54 GB.
grid:
  world: {kind: point_mass, preset: full}
  models:
    - {kind: hf, name: Qwen/Qwen3.5-0.8B}
    - {kind: hf, name: Qwen/Qwen3.5-2B}
    - {kind: hf, name: Qwen/Qwen3.5-4B}
    - {kind: hf, name: Qwen/Qwen3.5-9B}
    - {kind: hf, name: Qwen/Qwen3.5-27B}
  methods:
    - {kind: zero_shot}
    - {kind: lora, steps: 1000, batch_size: 16, learning_rate: 0.0002, gradient_checkpointing: true}
  diagnostics: [{kind: accuracy, n: 200}]
