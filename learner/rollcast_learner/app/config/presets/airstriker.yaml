# The one game that comes with stable-retro. It fires when B goes down, not while B is held.
env:
  id: Airstriker-Genesis-v0
  wrappers:
    - buttons: [[], [LEFT], [RIGHT], [B], [LEFT, B], [RIGHT, B]]
    - frame_skip: 4
    - horizon: 4500
    - resize: [42, 42]
    - grey
    - frame_stack: 4
algo: {unroll_length: 128, batch_size: 1024, epochs: 3, lr: {start: 5e-4, end: 0}, clip: 0.2}
envs: 4
steps: 1e5
