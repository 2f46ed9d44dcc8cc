# One-step targets look one step further with each copy of the target network, so it is copied often.
env: CartPole-v1
algo: {name: q, target_every: 5, batch_size: 512, lr: {start: 4e-3, end: 0}}
steps: 9e5
