"""Timings of each public call and its peers. Run ``python -m benchmarks.speed``."""
