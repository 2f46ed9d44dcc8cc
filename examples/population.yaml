# Population-based training, from ranges that are mostly bad. From the repository's root:
#   rollcast sweep examples/population.yaml
# Then one run repeats the winner's schedule:
#   rollcast train sweeps/population/best.yaml
env: CartPole-v1
steps: 1e5
sweep:
  search: pbt
  population: 4
  parameters:
    algo.lr: {low: 1e-7, high: 1e-2, log: true}
    algo.entropy: {low: 1e-3, high: 10.0, log: true}
