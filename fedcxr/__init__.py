"""Federated training of chest X-ray models. Research software, not a medical device."""
