# Three agents cover three landmarks. They share one policy, as agents do by default.
env: mpe/simple_spread-v4
algo: {unroll_length: 26, batch_size: 1248, gamma: 0.9, gae_lambda: 0.8, minibatches: 2}
model: {activation: relu}
envs: 8
steps: 2e5
