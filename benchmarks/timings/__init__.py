"""Times each way in, at a usual size and at ten times that, beside Optuna and Ray Tune."""
