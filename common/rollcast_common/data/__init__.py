"""The formats of experience: spaces, steps, unrolls and the contract of an acting policy."""
