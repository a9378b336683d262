# mltune tune experiments/ridge.yaml
# Look for: with 285 polynomial terms, a small l2 fits the training rows and fails on validation;
# a large one fits neither. Ridge is a Gaussian prior: -log N(w; 0, t^2) is w^2 / 2t^2, so with
# noise variance s^2 and n rows, the most probable weights are those at l2 = s^2 / (n t^2).
data: {sample: diabetes}
model: {type: linear, degree: 3, l2: {log: [1e-5, 100]}}
optimizer: {type: exact}
search: {strategy: grid, grid_points: 8}
