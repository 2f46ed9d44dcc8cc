# The defaults are enough here.
env: Acrobot-v1
steps: 5e5
