name: Sample efficiency
question: How many samples does it need?
description: >-
  Three learners estimate which way a lever tips. One knows the physics, one fits a polynomial, and
  one only counts the inputs that it has seen.
grid:
  world: lever
  models:
    - {kind: classical, name: structure_mle}
    - {kind: classical, name: logistic, degree: 2}
    - {kind: classical, name: naive_mle}
  methods: [fit]
  sweep: {method.samples: [10, 100, 1000]}
  diagnostics: [tv_distance]
  seeds: [0, 1, 2, 3, 4]
views:
  - title: Error against samples
    show: plot
    metric: tv
    rows: model
    columns: method.samples
    compare: [rows]
    baselines: [uniform]
