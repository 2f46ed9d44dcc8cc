# Sonic's controls, for a game whose reward is its progress to the right. Import your own ROM
# first: python -m stable_retro.import FOLDER
# The reward comes from the scenario file; `env.kwargs.scenario` names another.
env:
  id: SonicTheHedgehog-Genesis-v0
  wrappers:
    - buttons: [[LEFT], [RIGHT], [LEFT, DOWN], [RIGHT, DOWN], [DOWN], [DOWN, B], [B]]
    - frame_skip: 4
    - horizon: 4500
    - allow_backtracking
    - scale_reward: 0.01
    - resize: [84, 84]
    - grey
model: {recurrent: lstm, recurrent_size: 256}
algo:
  unroll_length: 128
  batch_size: 4096
  epochs: 3
  minibatches: 4
  lr: {start: 2.5e-4, end: 0}
  clip: 0.1
envs: 8
steps: 1e7
