# mltune tune experiments/kernel_classes.yaml
# Look for: with `focus` the kernel learns which pixels tell digits apart, and the log loss falls.
data: {sample: digits}
model: {type: kernel, focus: {choice: [0, 0.2, 0.4]}}
split: {validation: 0.2}
search: {strategy: grid}
