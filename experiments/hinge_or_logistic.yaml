# mltune tune experiments/hinge_or_logistic.yaml
# Look for: the loss is what training minimises, the metric is what ranks. A linear SVM and
# logistic regression end within noise of each other on accuracy.
data: {sample: breast_cancer}
model: {type: linear, loss: {choice: [hinge, logistic]}, l2: {log: [1e-3, 1e-1]}}
optimizer: {type: adam, learning_rate: 0.02, epochs: 40, schedule: cosine}
metric: accuracy
search: {strategy: grid, grid_points: 3}
