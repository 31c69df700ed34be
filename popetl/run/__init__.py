"""The step graph, the worker processes and the ledger."""
