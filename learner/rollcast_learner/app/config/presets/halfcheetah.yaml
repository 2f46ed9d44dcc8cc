env: HalfCheetah-v5
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 128
  batch_size: 2048
  epochs: 10
  minibatches: 4
  gamma: 0.98
  gae_lambda: 0.92
  lr: {start: 1e-3, end: 0}
  entropy: 0
  max_kl: 0.03
model: {hidden: [128, 128], activation: elu, initial_log_std: -1}
envs: 8
steps: 4e5
