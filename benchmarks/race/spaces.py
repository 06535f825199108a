"""Shorthands for the tasks' search spaces."""


def linear_range(low, high, kind="float"):
    return {"type": kind, "low": low, "high": high}


def log_range(low, high, kind="float"):
    return {**linear_range(low, high, kind), "scale": "log"}


def options(*values):
    return {"type": "category", "values": list(values)}


DROPOUT = linear_range(0.0, 0.5)
