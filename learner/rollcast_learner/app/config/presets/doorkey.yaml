# Until the goal is first found, advantages are only the value function's noise. Scaled up to a
# deviation of 1, they would narrow the policy until it no longer finds it.
env: MiniGrid-DoorKey-5x5-v0
defaults: 1  # The settings below were tuned on top of these.
algo:
  lr: {start: 1e-3, end: 0}
  entropy: {start: 0.03, end: 0}
  normalize_advantages: false
steps: 2e5
