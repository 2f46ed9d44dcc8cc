# Three agents cover three landmarks. They share one policy, as agents do by default.
env: mpe/simple_spread-v4
defaults: 1  # The settings below were tuned on top of these.
algo: {gamma: 0.9, gae_lambda: 0.8}
model: {activation: relu}
steps: 2e5
