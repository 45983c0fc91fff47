"""Generates small test databases on which a wrong query is unlikely to return the gold's rows.

``schema`` reads the user's database and ``hints`` reads the gold. ``drawing`` makes random rows
from both, and ``selection`` keeps the draws that tell the gold from its ``variants``. All of this
runs inside a worker, and only when ``store`` does not have the databases yet. A prediction
with ``conditions`` of its own gets a few more databases, which hold their constants.
"""
