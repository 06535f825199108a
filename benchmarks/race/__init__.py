"""A wall-clock race against Optuna and Ray Tune, on real training."""
