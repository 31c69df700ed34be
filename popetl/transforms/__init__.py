"""Batch in, batch out: functions, calculated columns and filters."""
