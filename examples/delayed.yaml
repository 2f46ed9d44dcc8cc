# From the repository's root: rollcast train examples/delayed.yaml
env:
  id: examples/delayed_env.py:Delayed
  metrics: [right]
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 101
  batch_size: 808
  epochs: 8
  minibatches: 2
  gamma: 1
  gae_lambda: 0.5
  lr: 5e-3
  entropy: 0.01
  max_kl: null
  rudder: {weight: 1, quality_threshold: 1, trace: 0, early_weight: 0.01}
model: {activation: relu}
flow: {max_lag: 1}
envs: 4
steps: 2e5
