"""Side-by-side timings of ndload and its peers. Run them with `make bench`."""
