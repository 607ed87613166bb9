"""Takes a network and returns a prepared callable."""
