"""All state that persists between the clouds of a stream."""
