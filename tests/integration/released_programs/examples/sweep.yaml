# From the repository's root: rollcast sweep examples/sweep.yaml
env: CartPole-v1
steps: 3e4
sweep:
  parameters:
    algo.lr: [3e-4, 3e-3]
    algo.gamma: [0.9, 0.99]
  seeds: 2
