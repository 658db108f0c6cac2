"""Studies: many runs on data that one researcher holds, and the statistics that compare them."""
