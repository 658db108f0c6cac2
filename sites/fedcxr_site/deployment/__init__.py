"""A site inside a real hospital: its kit, its connection, and its pre-flight check."""
