# mltune train experiments/sparse_linear.yaml
# Look for: a model of bins, levels and tokens. It is at its best on text and many-valued codes.
data: {sample: breast_cancer}
model: {type: sparse_linear, l2: 2}
