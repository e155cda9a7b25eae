"""One module for each page of figures in docs/benchmarks."""
