# For another game, add --env MinAtar/Asterix-v1 or the like.
env: MinAtar/Breakout-v1
defaults: 1  # The settings below were tuned on top of these.
algo:
  name: impala
  unroll_length: 16
  batch_size: 1024
  lr: {start: 1.5e-3, end: 5e-4}
  entropy: {start: 0.04, end: 0.01}
model: {image_layout: flat, activation: relu}
flow: {max_lag: 1}
envs: 32
eval: {max_episode_steps: 10000}
steps: 5e6
