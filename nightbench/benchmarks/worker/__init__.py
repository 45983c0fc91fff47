"""The scripts that run benchmarks in the user's interpreter.

That may be Python 3.9 without Nightbench, and whatever these scripts import counts towards a
function's memory. So they keep to a little of the standard library.
"""
