"""From per-frame posteriors to segments and boundaries."""
