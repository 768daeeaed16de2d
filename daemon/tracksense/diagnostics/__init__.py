"""What a technician runs against a recorder or a broker: `check` and `watch`."""
