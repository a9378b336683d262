# mltune tune experiments/boosting.yaml
# Look for: early stopping ends most fits long before their 1,000 trees.
data: {sample: diabetes}
model: {type: boosting}
search: {strategy: bayes, trials: 12}
