"""Confirms, bisects and explains a slowdown. The commands are the public interface."""
