name: LeverWorlds, as published
description: >-
  The experiments of Wagner et al. (2024): classical learners and five sizes of OPT on up to 100,000
  samples of two levers, and a hosted model in context and as a pipeline. OPT needs a GPU and the
  quantization extra.
question: How many samples does each learner need to estimate which way a lever tips?
needs:
  converted_models: [facebook/opt-125m, facebook/opt-350m, facebook/opt-1.3b, facebook/opt-2.7b, facebook/opt-6.7b]
grids:
  - &in_context
    world: &first {kind: lever, preset: world-1}
    models: [{kind: endpoint, name: hosted}]
    methods: [{kind: few_shot, shots: 10}, {kind: few_shot, shots: 100}, {kind: few_shot, shots: 1000}]
    diagnostics: [{kind: tv_distance, n: 10}]
    seeds: [0, 1]
  - {<<: *in_context, world: &third {kind: lever, preset: world-3}}
  - &pipeline
    <<: *in_context
    methods: [{kind: pipeline, hint: 1}, {kind: pipeline, hint: 2}, {kind: pipeline, hint: 3}]
    diagnostics: [{kind: tv_distance, n: 100}]
    seeds: [0, 1, 2]
  - {<<: *pipeline, world: *third}
  # We do not know the paper's third world, so this one is ours.
  - {<<: *pipeline, world: {kind: lever, preset: random, seed: 2}}
  - &classical
    world: *first
    models:
      - {kind: classical, name: structure_mle}
      - {kind: classical, name: logistic, degree: 3}
      - {kind: classical, name: logistic, degree: 2}
      - {kind: classical, name: logistic, degree: 1}
      - {kind: classical, name: naive_mle}
    methods: [fit]
    sweep: {method.samples: [10, 100, 1000, 10000, 100000]}
    diagnostics: [tv_distance, structure]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  - {<<: *classical, world: *third}
  - &opt
    world: *first
    models:
      - {kind: hf, name: facebook/opt-125m, quantization: 4bit}
      - {kind: hf, name: facebook/opt-350m, quantization: 4bit}
      - {kind: hf, name: facebook/opt-1.3b, quantization: 4bit}
      - {kind: hf, name: facebook/opt-2.7b, quantization: 4bit}
      - {kind: hf, name: facebook/opt-6.7b, quantization: 4bit}
    # One pass over the samples. With one dev check, no learner benefits from the dev samples.
    methods:
      - &lora
        kind: lora
        samples: 10
        steps: 3
        batch_size: 4
        learning_rate: 0.0002
        rank: 64
        alpha: 16
        targets: [q_proj, v_proj]
        dev_checks: 1
      - {<<: *lora, samples: 100, steps: 25}
      - {<<: *lora, samples: 1000, steps: 250}
      - {<<: *lora, samples: 10000, steps: 2500}
      - {<<: *lora, samples: 100000, steps: 25000}
    diagnostics: [tv_distance, structure]
    seeds: [0, 1, 2]
  - {<<: *opt, world: *third}
views:
  - title: Runs of a hosted model with TV < 0.1
    caption: Each share counts every world, seed, and hint or number of examples.
    metric: tv_success
    where: {model: endpoint}
    rows:
      - {title: In context, where: {method: few_shot}}
      - {title: Pipeline, where: {method: pipeline}}
    pool: [world, method.hint, method.shots]
    reported:
      source: Wagner et al. (2024), for GPT-4o
      unverified: true
      note: 3.7% is 1 of 27, and only the pipeline has 27 runs, so that figure may be misattributed.
      figures:
        In context: [0.037]
        Pipeline: [0.51]
  - &curves
    title: Error against samples, world-1
    caption: Means over seeds, with 95% intervals. OPT is reported to need thousands of samples and logistic regression hundreds, which we have not verified.
    show: plot
    metric: tv
    where: {world.preset: world-1}
    rows:
      - {title: Structure MLE, where: {model.name: structure_mle}}
      - {title: 'Logistic, degree 3', where: {model.name: logistic, model.degree: 3}}
      - {title: 'Logistic, degree 2', where: {model.name: logistic, model.degree: 2}}
      - {title: 'Logistic, degree 1', where: {model.name: logistic, model.degree: 1}}
      - {title: Naive MLE, where: {model.name: naive_mle}}
      - {title: OPT-125M, where: {model.name: facebook/opt-125m}}
      - {title: OPT-350M, where: {model.name: facebook/opt-350m}}
      - {title: OPT-1.3B, where: {model.name: facebook/opt-1.3b}}
      - {title: OPT-2.7B, where: {model.name: facebook/opt-2.7b}}
      - {title: OPT-6.7B, where: {model.name: facebook/opt-6.7b}}
    columns: method.samples
    baselines: [uniform]
  - {<<: *curves, title: 'Error against samples, world-3', where: &in_third {world.preset: world-3}}
  - &structure
    <<: *curves
    title: Structure score against error, world-1
    caption: A learner's points are its numbers of samples, joined in order. Always answering R scores 100%.
    metric: structure
    against: tv
    baselines: [always_right]
  - {<<: *structure, title: 'Structure score against error, world-3', where: *in_third}
