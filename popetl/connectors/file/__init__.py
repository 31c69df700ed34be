"""Local files: delimited text, JSON and Parquet."""
