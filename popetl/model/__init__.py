"""Types, schemas, results and errors: plain data that every layer shares."""
