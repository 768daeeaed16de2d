"""Simulated cabin audio: normal runs, faulty runs and whole shifts. This package does not import torch."""
