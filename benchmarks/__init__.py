"""Each module is one benchmark: `python -m benchmarks.exact --data DIR`. See docs/benchmarks.md."""
