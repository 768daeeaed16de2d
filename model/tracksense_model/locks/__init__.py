"""Simulation, training and evaluation for connector locks."""
