"""Reads result files. A workload adds a format with an ``Importer``."""

from nightbench.history.importers.recognition import read_results
from nightbench.history.importers.results import Importer, ResultFile, Results

__all__ = ["Importer", "ResultFile", "Results", "read_results"]
