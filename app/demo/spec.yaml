# The run that trains the demo's network, through `python -m app.commands.train_demo`.
# Its settings are written out, so that a change of the defaults does not change this network.
world: {kind: point_mass, preset: simple, objects: 1}
model: {kind: scratch, size: small, positions: coupled, precision: bfloat16}
method:
  kind: stepwise
  working: columns
  steps: 3000
  batch_size: 32
  optimiser: muon
  learning_rate: 0.004
  dev_items: 128
  random_units: true
diagnostics: [{kind: accuracy, n: 200}]
seed: 0
