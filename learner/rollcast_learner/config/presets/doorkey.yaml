env: MiniGrid-DoorKey-5x5-v0
algo: {epochs: 4, minibatches: 4, lr: {start: 1e-3, end: 0}}
steps: 2e5
