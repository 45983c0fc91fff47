"""Records the code, data and libraries that trials depend on, and detects changes to them."""
