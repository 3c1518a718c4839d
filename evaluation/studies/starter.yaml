name: Starter
description: >-
  Two small models, zero-shot and after LoRA, on one ball in one dimension.
  It takes about half an hour on two cores.
question: Does LoRA teach a small language model to predict motion?
grid:
  world: {kind: point_mass, preset: simple, objects: 1}
  models:
    - {kind: hf, name: EleutherAI/pythia-70m}
    - {kind: hf, name: HuggingFaceTB/SmolLM2-135M-Instruct}
  methods:
    - {kind: zero_shot}
    - {kind: lora, steps: 600, batch_size: 8, learning_rate: 0.0015}
  diagnostics: [{kind: accuracy, n: 100}]
views:
  - title: Accuracy before and after LoRA
    metric: accuracy
    rows:
      - {title: pythia-70m, where: {model.name: EleutherAI/pythia-70m}}
      - {title: SmolLM2-135M, where: {model.name: HuggingFaceTB/SmolLM2-135M-Instruct}}
    columns: method
    baselines: [copy, coast]
    compare: [columns, baselines]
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
