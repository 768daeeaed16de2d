"""Training examples from labeled runs."""
