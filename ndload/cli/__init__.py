"""The `ndload` command."""
