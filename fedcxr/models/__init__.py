"""Networks. No Flower, no Ray, no file access."""
