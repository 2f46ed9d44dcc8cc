# CartPole without its velocities, which takes memory to solve.
env:
  id: CartPole-v1
  wrappers: [{keep: [0, 2]}]
model: {recurrent: lstm}
steps: 3e5
