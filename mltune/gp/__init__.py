"""The Gaussian process, used by Bayesian search and by the `gp` model.

x        (n, d)   inputs
groups   (d,)     the index of each column's length scale
bases    list of (n, m) feature matrices; each adds the kernel `weight * basis @ basis.T`
K        (n, n)   kernel(x / scales) + sum of the bases' kernels + noise * I
The covariance is `signal * K`. Rasmussen and Williams (2006), chapters 2 and 5.
"""
