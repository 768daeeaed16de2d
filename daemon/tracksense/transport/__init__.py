"""Network clients: MQTT and HTTPS."""
