env: LunarLander-v3
algo:
  unroll_length: 128
  batch_size: 2048
  epochs: 6
  minibatches: 4
  gamma: 0.997
  gae_lambda: 0.97
  lr: {start: 1e-3, end: 0}
steps: 1e6
