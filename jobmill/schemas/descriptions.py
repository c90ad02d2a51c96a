"""Whether models take their fields' docstrings as descriptions."""

are_read = True
"""pydantic parses each class's source to find them, which is a seventh of a command's start. So a
process that shows neither help nor the HTTP API turns this off, before it imports any model."""
