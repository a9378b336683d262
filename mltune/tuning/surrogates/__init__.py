"""Models of the objective: the Gaussian process, and priors from defaults and earlier runs."""
