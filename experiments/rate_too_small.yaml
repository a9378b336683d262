# mltune train experiments/rate_too_small.yaml
# Look for: the loss is still falling at the end, and a warning reports it.
data: {sample: diabetes}
split: {validation: 0.2}
model: {type: linear}
optimizer: {type: gd, learning_rate: 0.0005, epochs: 50}
