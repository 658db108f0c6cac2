"""What the server and a site both need in order to run on separate machines."""
