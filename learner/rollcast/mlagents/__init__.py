"""`rollcast import-mlagents`, which converts ML-Agents' config files to a Rollcast config."""
