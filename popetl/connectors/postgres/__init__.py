"""PostgreSQL, through psycopg and COPY."""
