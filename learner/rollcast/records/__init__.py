"""Reads what runs have recorded, as tables and as curves."""
