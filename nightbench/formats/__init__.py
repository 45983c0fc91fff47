"""Reads and writes files: text, JSON and tables, with units, hashes and atomic writes."""
