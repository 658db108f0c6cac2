"""The server between real hospitals: its kit, its one port, and its status."""
