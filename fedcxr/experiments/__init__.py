"""Simulated federations on Ray, and the phantoms of the demo."""
