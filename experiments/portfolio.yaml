# mltune tune experiments/portfolio.yaml
# Look for: with no `model`, every family is tried, and the final model is an ensemble.
data: {sample: diabetes}
search: {trials: 12}
