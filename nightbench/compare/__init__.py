"""Compares two revisions, gates a change, and finds the cause of a slowdown."""
