"""Maps and loads data between databases and files."""
