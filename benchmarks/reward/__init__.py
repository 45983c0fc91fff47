"""The SQL scorer beside its peers: ``python -m benchmarks.reward [speed|exposure]``."""
