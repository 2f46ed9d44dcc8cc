"""Adapts Unity players and the Editor, over the protocol of ML-Agents."""
