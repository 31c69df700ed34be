"""Users' functions, which stand between a source's rows and its mapping."""
