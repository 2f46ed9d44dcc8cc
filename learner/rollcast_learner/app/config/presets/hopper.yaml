env: Hopper-v5
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 128
  batch_size: 2048
  epochs: 10
  minibatches: 4
  gamma: 0.995
  lr: {start: 1e-3, end: 0}
  entropy: 0
model: {initial_log_std: -0.5}
envs: 8
steps: 8e5
