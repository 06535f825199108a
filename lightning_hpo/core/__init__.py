"""Trials, goals, errors and checks, which every other package uses."""
