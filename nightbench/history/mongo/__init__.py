"""The team's shared copy of the history in MongoDB, and the documents that dashboards read."""
