"""Benchmarks beside the real peers; `scripts/bench` runs them."""
