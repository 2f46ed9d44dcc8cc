env: LunarLander-v3
steps: 1e6
