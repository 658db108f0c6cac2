"""What runs at the centre. It never imports the site, so it cannot open an image."""
