"""Adapts Flatland, the railway env, with decisions only where a train has a choice."""
