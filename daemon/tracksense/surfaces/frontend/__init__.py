"""From samples to features and signal levels."""
