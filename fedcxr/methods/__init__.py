"""The mathematics of each method. No Flower, no Ray, no file access."""
