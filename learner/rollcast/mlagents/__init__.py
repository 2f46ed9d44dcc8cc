"""`rollcast import-mlagents`: Unity ML-Agents' config files, of any age, as a Rollcast config."""
