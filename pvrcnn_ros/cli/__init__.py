"""The `pvrcnn` command."""
