"""Directories of labeled clouds: their layouts, and the check that labels fit their points."""
