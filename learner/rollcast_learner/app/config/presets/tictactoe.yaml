# The first player learns against a second that is never trained, and so plays at random.
env: classic/tictactoe-v3
defaults: 1  # The settings below were tuned on top of these.
algo: {gamma: 1, gae_lambda: 0.8}
model: {image_layout: flat, activation: relu}
policies:
  first: {agents: player_1}
  opponent: {agents: player_2, frozen: true}
steps: 6e4
