"""Unity players and the Editor as envs, over the protocol of ML-Agents."""
