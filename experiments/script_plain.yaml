# mltune tune experiments/script_plain.yaml
# Look for: an unchanged script, whose bad trials are pruned after a few of its 27 epochs.
objective:
  command: python3 scripts/plain.py --rate {rate} --decay {decay}
  minimize: val_loss
  budget: 27
space:
  rate: {log: [1e-4, 1]}
  decay: {log: [1e-4, 1]}
search: {trials: 20}
