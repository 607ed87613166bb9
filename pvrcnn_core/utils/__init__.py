"""Files, schemas, limits, type aliases, the JIT cache and process groups."""
