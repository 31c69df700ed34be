"""`verify`: compares a source, as its mapping transforms it, with its target."""
