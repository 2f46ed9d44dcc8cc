eval: {every_steps: 50_000, episodes: 16}     # or every_seconds
stop_at: 475                                  # now applies to evaluations
