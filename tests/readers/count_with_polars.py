"""Reads every column of each Delta table that an argument names, and prints its number of rows."""

import sys

import polars

for path in sys.argv[1:]:
    print(polars.scan_delta(path).collect().height)
