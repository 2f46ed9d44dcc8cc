"""The config's base types, the sections that several layers read, and its YAML."""
