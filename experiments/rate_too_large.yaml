# mltune train experiments/rate_too_large.yaml
# Look for: every step overshoots, so the loss grows. At a rate of 1 it grows so fast that the
# trial fails, and the command exits with 1.
data: {sample: diabetes}
split: {validation: 0.2}
model: {type: linear}
optimizer: {type: gd, learning_rate: 0.505, epochs: 50}
