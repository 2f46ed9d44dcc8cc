"""The training thread. Start with `loop.py`."""
