"""Training and evaluation of the surface model."""
