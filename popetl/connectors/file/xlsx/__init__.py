"""Workbooks, as streams of XML. The spreadsheet libraries round values, and misread escaped text."""
