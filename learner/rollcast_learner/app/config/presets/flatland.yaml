# Maps and timetables are Flatland's defaults. Drawing a map costs more than an episode on it, so
# each serves for eight, with other trains each time.
env:
  id: flatland
  kwargs:
    width: 30
    height: 30
    number_of_agents: 3
    episodes_per_map: 8
    by_route: true
    status: true
defaults: 1  # The settings below were tuned on top of these.
algo:
  unroll_length: 32
  batch_size: 2048
  epochs: 4
  minibatches: 4
  gae_lambda: 0.9
  entropy: {start: 0.01, end: 0}
model: {hidden: [128, 128], activation: relu}
steps: 1e5
