"""Statistics of a score: confidence intervals, baselines and selection bias."""
