"""Scores of predictions. No Flower, no Ray, no file access."""
