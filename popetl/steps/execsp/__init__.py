"""`exec`: SQL scripts, by priority."""
