"""Fits a model card to a trained network: one module for each method, and the steps that they share."""
