"""`load`: the one protocol by which rows reach any target, in any mode."""
