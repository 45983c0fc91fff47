"""Wraps the operating system: processes, workers, locks, git and staged folders."""
