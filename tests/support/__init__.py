"""Servers, plain-driver access and project folders for the tests."""
