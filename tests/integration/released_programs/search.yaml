env: Pendulum-v1
steps: 1e5
sweep:
  search: tpe                    # or random; the default is grid
  samples: 30
  seeds: 3
  parameters:
    algo.lr: {low: 1e-4, high: 1e-2, log: true}
    algo.epochs: {low: 2, high: 10}
    model.hidden: [[64, 64], [256, 256]]
    env.kwargs.g: [9.81, 3.7]
  name: lr{algo.lr}-g{env.kwargs.g}
