"""The connected actors as a whole: who may join, in what role, and with which policies."""
