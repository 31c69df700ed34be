"""Runs steps: their graph, the scheduler, worker processes and the ledger."""
