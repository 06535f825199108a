"""Curve families and forecasts; no decisions."""

from lightning_hpo.curves.families import FAMILIES, Family
from lightning_hpo.curves.model import CurveModel, Forecast

__all__ = ["FAMILIES", "CurveModel", "Family", "Forecast"]
