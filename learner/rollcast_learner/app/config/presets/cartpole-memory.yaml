# CartPole without its velocities, which takes memory to solve.
env:
  id: CartPole-v1
  wrappers: [{keep: [0, 2]}]
defaults: 1  # The settings below were tuned on top of these.
algo: {unroll_length: 16, epochs: 8, gamma: 0.98, lr: {start: 2e-3, end: 0}}
model: {hidden: [64], recurrent: lstm, recurrent_size: 64, feed_action_reward: true}
envs: 32
steps: 3e5
