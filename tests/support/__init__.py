"""Real servers and a real daemon, started by the tests and benchmarks on loopback."""
