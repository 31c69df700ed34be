"""Python scripts, and the names that they find."""
