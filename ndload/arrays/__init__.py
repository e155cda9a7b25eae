"""Arrays and `Ragged` as sources of rows, and the iterator over them."""
