"""The interfaces through which envs are stepped, and the parts that every adapter shares."""
