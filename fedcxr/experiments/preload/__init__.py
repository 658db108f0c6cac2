"""Modules that a private Ray's workers import as they start, before they are given a task."""
