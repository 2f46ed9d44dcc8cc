# PPO for Atari on one GPU, with about 14 actors. For another game, add --env ALE/Breakout-v5.
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0}  # as in most published scores; v5 has 0.25
envs: 32
inference: central
algo:
  unroll_length: 32
  batch_size: 4096
  epochs: 4
  minibatches: 8
  lr: {start: 6e-4, end: 0}
  clip: 0.2
eval: {max_episode_steps: 27000}
steps: 1e7
