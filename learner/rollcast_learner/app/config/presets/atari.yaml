# The usual settings of PPO for Atari. For another game, add --env ALE/Breakout-v5 or the like.
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0}  # as in most published scores; v5 has 0.25
algo:
  unroll_length: 128
  batch_size: 2048
  epochs: 4
  minibatches: 8
  lr: {start: 2.5e-4, end: 0}
  clip: 0.1
eval: {max_episode_steps: 27000}
steps: 1e7
