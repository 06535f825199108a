"""Readers for other tools' spellings of a search space."""
