"""A tour of the library on real data. Each module is one step: `run(store, folder)` yields the lines to print."""
