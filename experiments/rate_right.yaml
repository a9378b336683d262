# mltune train experiments/rate_right.yaml
# Look for: the loss falls quickly and levels off. The coefficients are in the table's own units.
data: {sample: diabetes}
split: {validation: 0.2}
model: {type: linear}
optimizer: {type: gd, learning_rate: 0.1, epochs: 50}
