"""Draws the charts of steps. Nothing is public.

One ``Layout`` has two outputs. Every run needs SVG for its pages, and matplotlib would add a second
to each. Only matplotlib can write the PNG files that commands promise.
"""
