"""Durable state: the SQLite outbox and the recordings."""
