"""Validated settings. Imports nothing heavy, so a mistake is reported at once."""
