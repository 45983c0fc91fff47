"""Runs a profiler on one revision, and reads what it wrote."""
