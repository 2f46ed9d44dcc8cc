# The format of ML-Agents up to 0.16.
default:
    trainer: ppo
    batch_size: 50
    buffer_size: 1000
    beta: 4.0e-3
    epsilon: 0.25
    gamma: 0.97
    lambd: 0.9
    learning_rate: 2e-4
    learning_rate_schedule: constant
    num_epoch: 4
    hidden_units: 32
    num_layers: 1
    normalize: false
    max_steps: 4.0e4
    time_horizon: 40
    summary_freq: 500
    use_recurrent: false
    memory_size: 96
    sequence_length: 10
    use_curiosity: false
    curiosity_strength: 0.1

Diver:
    use_recurrent: true
    max_steps: 7e4
    time_horizon:: 8

Snorkeler: Diver

Shark:
    hidden_units: 10
    hidden_units: 24
    reward_signals:
        extrinsic:
            strength: 1.0
            gamma: 0.5

Pupil:
    trainer: offline_bc
    demo_path: dives.demo
    batches_per_epoch: 3
    max_steps: 1000
