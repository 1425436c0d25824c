"""The benchmarks that docs/benchmarks.md shows."""
