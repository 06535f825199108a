"""Chooses what a user has left to us: the space, a range, or the metric."""
