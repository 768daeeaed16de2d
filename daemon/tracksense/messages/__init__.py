"""The wire contract: every MQTT payload, as pydantic models."""
