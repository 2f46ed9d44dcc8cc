env: Hopper-v5
steps: 8e5
