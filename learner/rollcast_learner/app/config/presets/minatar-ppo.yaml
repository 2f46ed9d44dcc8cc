# For another game, add --env MinAtar/Asterix-v1 or the like.
env: MinAtar/Breakout-v1
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 128
  batch_size: 8192
  epochs: 4
  minibatches: 8
  lr: {start: 4e-3, end: 2e-3}
model: {image_layout: flat, activation: relu}
flow: {max_lag: 2}
envs: 64
eval: {max_episode_steps: 10000}
steps: 3e6
