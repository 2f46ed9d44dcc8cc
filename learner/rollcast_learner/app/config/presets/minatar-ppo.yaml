# For another game, add --env MinAtar/Asterix-v1 or the like.
env: MinAtar/Breakout-v1
eval: {max_episode_steps: 10000}
steps: 3e6
