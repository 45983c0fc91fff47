"""Turns structure files into graphs. Nothing here imports torch."""
