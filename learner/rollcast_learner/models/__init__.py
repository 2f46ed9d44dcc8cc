"""Models, and how they are run and exported."""
