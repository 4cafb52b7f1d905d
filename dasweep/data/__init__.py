"""Domains: read from their files, checked, and prepared once as Parquet."""
