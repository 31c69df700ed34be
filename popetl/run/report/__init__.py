"""One HTML page about a project, from its files and its ledger."""
