"""Feature importance, partial dependence, Shapley values and scores by segment."""
