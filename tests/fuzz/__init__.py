"""Mutation fuzzing of the parsers. `make fuzz` runs it under AddressSanitizer and UBSan.

Each `target_NAME.py` here has `seeds()`, which returns valid inputs as bytes, and
`run(data, path)`, which parses one input. `path` is a file that holds `data`. Raising
`FormatError`, or one of the target's `ALLOWED` exceptions, is a pass. An optional `WORDS` lists
byte strings to splice in.
"""
