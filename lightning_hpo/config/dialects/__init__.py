"""Turns the keys of other tools' files into those of a `hyperopt` section."""
