"""Envs with many agents, which join, leave and act at their own pace."""
