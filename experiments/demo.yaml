# mltune tune experiments/demo.yaml
# Look for: most trials are pruned after a few epochs, and only the best are trained in full.
data: {sample: digits}
split: {validation: 0.2}
model:
  type: mlp
  width: {log_int: [32, 256]}
  dropout: {uniform: [0, 0.4]}
optimizer:
  learning_rate: {log: [1e-3, 3e-2]}
  epochs: 54
metric: log_loss
search: {trials: 27}
