"""Metrics and a report of how accurately a model segments labeled runs. Imports no torch."""
