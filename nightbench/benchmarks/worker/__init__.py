"""Scripts that run in the user's Python, 3.9 or later, with the standard library alone."""
