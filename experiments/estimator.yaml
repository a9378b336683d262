# mltune tune experiments/estimator.yaml
# Look for: any scikit-learn-style class can be tuned; ranges go under `params`.
data: {sample: breast_cancer}
model:
  type: estimator
  class: sklearn.svm.SVC
  params: {C: {log: [0.1, 100]}, gamma: {log: [1e-4, 1]}}
metric: roc_auc
search: {strategy: bayes, trials: 12}
