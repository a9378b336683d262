# mltune tune experiments/forest.yaml
# Look for: a forest is robust. All configs score within a few percent of the best.
data: {sample: diabetes}
model: {type: forest, trees: 60}
search: {strategy: random, trials: 8}
