"""The estimator on distributions that are known: its limit, its robustness and its spread."""
