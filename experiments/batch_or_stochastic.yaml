# mltune tune experiments/batch_or_stochastic.yaml
# Look for: in the same ten epochs, stochastic descent takes hundreds of steps and gets much
# further than full-batch descent, which takes ten.
data: {sample: digits}
model: {type: linear}
optimizer:
  choice:
    - {type: gd, learning_rate: 0.1, epochs: 10}
    - {type: sgd, learning_rate: 0.1, epochs: 10, batch_size: {choice: [16, 128]}}
search: {strategy: grid}
