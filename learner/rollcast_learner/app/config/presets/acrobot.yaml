env: Acrobot-v1
steps: 5e5
