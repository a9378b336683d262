# mltune tune experiments/script_generator.yaml
# Look for: a generator, and the Pareto front between its loss and the size of its weights.
objective:
  function: scripts/descent.py:fit
  minimize: [val_loss, norm]
  budget: 9
space:
  rate: {log: [1e-4, 1]}
  decay: {log: [1e-4, 1]}
search: {trials: 20}
