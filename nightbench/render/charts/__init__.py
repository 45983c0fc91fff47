"""Draws charts: ``layout`` chooses the axes, ``drawing`` the shapes, and ``images`` writes them."""
