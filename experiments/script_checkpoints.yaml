# mltune tune experiments/script_checkpoints.yaml
# Look for: promoted trials that resume from their checkpoint. `mltune evaluate` then runs `test`.
objective:
  command: python3 scripts/resumable.py --rate {rate} --decay {decay} --epochs {budget} --state {checkpoint}
  test: python3 scripts/resumable.py --test --state {checkpoint}
  minimize: val_loss
  budget: 27
space:
  rate: {log: [1e-4, 1]}
  decay: {log: [1e-4, 1]}
search: {trials: 18}
