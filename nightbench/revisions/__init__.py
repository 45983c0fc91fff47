"""Checks out commits and the working tree, and gives each its own packages and build."""
