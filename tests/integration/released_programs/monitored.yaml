env:
  id: HalfCheetah-v5
  metrics: {x_position: last, reward_ctrl: sum}     # or [x_position]
callbacks: [my_callbacks.py:Lives, {my_callbacks.py:Plateau: {patience: 5}}]
