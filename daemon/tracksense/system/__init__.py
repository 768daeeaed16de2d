"""Interfaces to the operating system: systemd, GPIO and the status file."""
