# mltune tune experiments/kernels.yaml
# Look for: the marginal likelihood fits length scales and noise, leaving only the kernel to
# choose. `mltune predict` on this run adds a `std` column.
data: {sample: diabetes}
model: {type: gp, kernel: {choice: [rbf, matern32, matern52]}}
