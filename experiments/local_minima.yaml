# mltune tune experiments/local_minima.yaml
# Look for: a network this narrow settles in a different minimum from each start. More restarts
# keep the lowest, so the `training` column falls.
data: {sample: digits}
split: {validation: 0.2}
model: {type: mlp, hidden: [2], activation: tanh, embedding: none, l2: 1e-3, restarts: {choice: [1, 3, 9]}}
optimizer: {type: lbfgs, epochs: 200}
search: {strategy: grid}
