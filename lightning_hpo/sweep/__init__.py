"""A sweep's settings, and the coordinator that carries it out."""
