"""The first steps with popetl: `copy`, `init` and `discover`."""
