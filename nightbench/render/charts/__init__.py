"""Draws charts: ``layout`` chooses the axes, ``drawing`` the shapes, and the rest writes them."""
