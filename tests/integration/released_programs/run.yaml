env:
  id: Pendulum-v1
  kwargs: {g: 9.81}
algo:
  name: ppo
  lr: {start: 1e-3, end: 0}     # a schedule; a plain number is a constant
  gamma: 0.98
model: {hidden: [128, 128]}
checkpoint: {every_steps: 50_000, keep: 5}
steps: 3e5
