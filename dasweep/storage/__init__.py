"""The run directory: its paths, its file formats, and their integrity."""
