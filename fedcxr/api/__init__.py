"""The jobs, callable from Python. Each imports its heavy dependencies when it runs."""
