# mltune tune experiments/search_hyperband.yaml
# Look for: brackets with later first rungs, in case early scores mislead. The search_*.yaml specs
# each cost about nine full trainings; compare them with `mltune report runs/search_*`.
data: {sample: digits}
split: {validation: 0.2}
model: {type: mlp, hidden: [64], embedding: none, l2: {log: [1e-6, 1e-1]}}
optimizer: {type: adam, learning_rate: {log: [1e-5, 1]}, epochs: 27}
search: {strategy: hyperband, trials: 46}
