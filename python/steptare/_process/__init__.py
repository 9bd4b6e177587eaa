"""A run in its process: its lifetime, its exporters and the ranks' store."""
