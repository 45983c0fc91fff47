"""What ``nightbench ui`` runs: Dagster's code server, its daemon, and its UI behind a login."""
