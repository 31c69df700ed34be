"""Python code of a project: importing it, its values, and its errors."""
