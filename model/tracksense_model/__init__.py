"""Simulation, labels, training and evaluation. Only training needs the `train` extra."""

import tracksense  # noqa: F401  (turns telemetry off before anything here imports onnxruntime)
