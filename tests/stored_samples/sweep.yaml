env:
  id: stored_envs:Wage
  kwargs: {double: no}
algo: {batch_size: 16, unroll_length: 4, epochs: 1}
model: {hidden: [4]}
checkpoint: {every_updates: 20, keep: 1}
actors: 1
envs: 4
updates: 100
sweep:
  seeds: 1
  parameters:
    env.kwargs.pay: [1, 5]
