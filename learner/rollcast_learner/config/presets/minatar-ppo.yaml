# For another game, add --env MinAtar/Asterix-v1 or the like.
env: MinAtar/Breakout-v1
algo: {unroll_length: 32, batch_size: 2048, epochs: 1, minibatches: 4, lr: {start: 2e-3, end: 0}}
envs: 32
eval: {max_episode_steps: 10000}
steps: 5e6
