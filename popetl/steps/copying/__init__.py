"""What `copy` does to a table besides loading it."""
