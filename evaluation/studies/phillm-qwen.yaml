name: PhiLLM's Qwen3.5 grid
description: >-
  Qwen3.5 from 0.8B to 27B, zero-shot and after LoRA, on all three tasks. It needs GPUs:
  the 27B model's weights alone take 54 GB.
question: Does a larger language model predict motion better, before or after LoRA?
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
views:
  - title: Accuracy against the size of Qwen3.5
    metric: accuracy
    rows: method
    columns:
      - {title: 0.8B, where: {model.name: Qwen/Qwen3.5-0.8B}}
      - {title: 2B, where: {model.name: Qwen/Qwen3.5-2B}}
      - {title: 4B, where: {model.name: Qwen/Qwen3.5-4B}}
      - {title: 9B, where: {model.name: Qwen/Qwen3.5-9B}}
      - {title: 27B, where: {model.name: Qwen/Qwen3.5-27B}}
    baselines: [copy, coast]
    compare: [columns, rows, baselines]
  - title: After LoRA, beyond the training range
    metric: accuracy
    where: {method: lora}
    columns:
      - {title: In distribution, split: id}
      - {title: Larger magnitudes, split: ood_mag}
      - {title: Longer horizons, split: ood_hor}
      - {title: More objects, split: ood_obj}
      - {title: Collisions, split: ood_col}
    baselines: [copy, coast]
    compare: [baselines]
