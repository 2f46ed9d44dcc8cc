"""The learner's side of its actors. All of it runs on one event loop, on the serving thread.

The training thread talks to it only through the `Channel` in `messages.py`.
"""
