"""From features to per-frame posteriors."""
