# For another game, add --env MinAtar/Asterix-v1 or the like.
env: MinAtar/Breakout-v1
algo: impala
eval: {max_episode_steps: 10000}
steps: 5e6
