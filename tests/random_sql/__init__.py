"""Seeded random tables and queries, for comparison with heap."""
