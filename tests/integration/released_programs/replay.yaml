algo:
  name: q
  replay: {capacity: 1e6, ratio: 0.25, batch_size: 32, warmup: 20_000}    # or `replay: true`
