"""RUDDER, which moves a delayed reward to the steps that caused it."""
