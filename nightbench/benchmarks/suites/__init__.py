"""Runs the suites of asv and pytest-benchmark. The adapters run in the team's interpreter."""
