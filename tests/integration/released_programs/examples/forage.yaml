# From the repository's root: rollcast train examples/forage.yaml
env:
  id: examples/forage_env.py:Forage
  kwargs: {speed: 0.1}
  max_episode_steps: 200
model:
  custom: examples/forage_model.py:Attentive
  kwargs: {width: 32}
algo: {gamma: 0.9, epochs: 4, lr: {start: 5e-3, end: 0}}
eval: {every_steps: 50_000}
steps: 2e5
