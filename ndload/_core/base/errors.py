"""The error that every parser raises."""


class FormatError(ValueError):
    """A file or buffer is damaged, or is not in the format that was expected."""

    __module__ = "ndload"
