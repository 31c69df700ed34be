"""The limits on input that more than one place keeps. docs/limits.md lists them all."""

# Of mapping files, types, expressions, and the routine bodies of a statement.
MOST_DEPTH = 50
TOO_DEEP = f"is nested more than {MOST_DEPTH} levels deep, which popetl does not read"
MOST_JSON_DEPTH = 256
JSON_TOO_DEEP = f"is nested too deeply; JSON may have {MOST_JSON_DEPTH} levels"
