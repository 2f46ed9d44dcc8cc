env:
  id: flatland
  kwargs:
    width: 30
    height: 30
    number_of_agents: 3
    episodes_per_map: 8
    by_route: true
    status: true
    timeout_reward: -0.5
    delay_reward: -0.01
algo:
  unroll_length: 32
  batch_size: 2048
  epochs: 4
  minibatches: 4
  lr: {start: 2e-3, end: 0}
  gae_lambda: 0.9
  entropy: {start: 0.01, end: 0}
model: {hidden: [128, 128], activation: relu}
envs: 16
steps: 1.2e5
