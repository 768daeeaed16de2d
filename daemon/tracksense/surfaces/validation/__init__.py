"""From segments to problems and a verdict."""
