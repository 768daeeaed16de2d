"""Connector locks: samples -> `peaks` -> `features` -> `classifier` -> `decoder` -> a verdict per connector.

`job` runs these stages for one assembly cycle, and `model` creates the jobs.
"""
