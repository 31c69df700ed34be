"""Whole columns of values: their Arrow types, their text, and exact conversion between types."""
