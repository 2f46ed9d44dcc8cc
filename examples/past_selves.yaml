# From the repository's root: rollcast train examples/past_selves.yaml
env: classic/tictactoe-v3
algo: {gamma: 1, gae_lambda: 0.8}
model: {image_layout: flat, activation: relu}
policies:
  player: {agents: player_1}
  opponent: {agents: player_2, frozen: true}
callbacks:
  - examples/past_selves.py:PastSelves: {every: 10, keep: 5}
steps: 1e5
