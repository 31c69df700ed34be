"""Users' SQL as text: its tokens, statements and parameters, for every dialect. No I/O."""
