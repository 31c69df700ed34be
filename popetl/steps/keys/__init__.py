"""Stable ids, and foreign keys that are filled by looking up the parent."""
