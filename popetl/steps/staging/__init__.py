"""The steps of a pipeline that stage files, run programs on them and load them."""
