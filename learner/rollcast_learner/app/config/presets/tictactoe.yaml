# The first player learns against a second that is never trained, and so plays at random.
env: classic/tictactoe-v3
policies:
  first: {agents: player_1}
  opponent: {agents: player_2, frozen: true}
steps: 6e4
