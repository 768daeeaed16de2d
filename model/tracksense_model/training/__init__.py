"""Training code that both jobs share. Needs the `train` extra."""
