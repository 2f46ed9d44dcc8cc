# Millions of steps a second from a native vector env: large groups, and batches to match.
env: CartPole-v1
envs: 2048
inference: local
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 32
  batch_size: 262144
  epochs: 2
  minibatches: 4
steps: 2e8
