"""CSV, LibSVM and MNIST files, and their iterators."""
