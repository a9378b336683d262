# mltune tune experiments/features.yaml
# Look for: whether derived columns help. That varies by table, so they are tuned.
data: {sample: diabetes}
model: {type: linear, l2: 0.1}
features:
  arithmetic: {choice: [0, 4, 16]}
  neighbours: {choice: [0, 1]}
search: {strategy: grid}
