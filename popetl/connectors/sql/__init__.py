"""What all SQL databases share: reading, staging, merging and state."""
