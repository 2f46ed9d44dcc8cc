# Every kind of setting that ML-Agents 1.1 has, with values that can be told apart.
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 100
    buffer_size: 2000
    learning_rate: 1e-3
    beta: 0.02
    epsilon: 0.3
    lambd: 0.9
    num_epoch: 5
  network_settings:
    hidden_units: 48
    num_layers: 3
    normalize: yes
  time_horizon: 50
  max_steps: 1.0e5
  keep_checkpoints: 2
behaviors:
  Courier:
    hyperparameters:
      learning_rate_schedule: constant
      epsilon_schedule: constant
      shared_critic: true
    network_settings:
      vis_encode_type: resnet
      goal_conditioning_type: hyper
      deterministic: false
      memory:
        sequence_length: 20
        memory_size: 64
    reward_signals:
      extrinsic:
        gamma: 0.8
        strength: 2.0
      curiosity:
        strength: 0.05
        network_settings:
          hidden_units: 16
    max_steps: 3e5
    checkpoint_interval: 7000
    keep_checkpoints: 9
    summary_freq: 400
    threaded: true
    init_path: old/Courier.pt
  Guard:
    trainer_type: poca
    hyperparameters:
      beta_schedule: constant
    even_checkpoints: true
    self_play:
      window: 4
    behavioral_cloning: null
  Crane:
    trainer_type: sac
    hyperparameters:
      buffer_size: 900000
      tau: 0.01
    reward_signals:
      gail:
        demo_path: crane.demo
    max_steps: 60000
environment_parameters:
  gravity: -3.5
  wind:
    sampler_type: gaussian
    sampler_parameters: {mean: 2, st_dev: 0.5, seed: 11}
  load:
    sampler_type: multirangeuniform
    sampler_parameters:
      intervals: [[1, 4], [10, 40]]
  distance:
    curriculum:
      - name: near
        value:
          sampler_type: constant
          sampler_parameters: {value: 3}
        completion_criteria:
          behavior: Courier
          threshold: 1.5
          min_lesson_length: 30
          require_reset: true
      - name: middle
        value:
          sampler_type: uniform
          sampler_parameters: {min_value: 4, max_value: 12}
        completion_criteria:
          behavior: Guard
          measure: progress
          threshold: 0.6
          signal_smoothing: true
      - name: far
        value: 25
        completion_criteria:
          behavior: Guard
env_settings:
  env_path: builds/Depot
  env_args: [--level, 010]
  base_port: 6100
  num_envs: 3
  num_areas: 4
  timeout_wait: 90
  seed: 0
  max_lifetime_restarts: 7
  restarts_rate_limit_n: 2
engine_settings:
  width: 320
  height: 200
  quality_level: 1
  time_scale: 12.5
  target_frame_rate: -1
  capture_frame_rate: 30
  no_graphics: true
checkpoint_settings:
  run_id: depot
  results_dir: out
  initialize_from: earlier
  resume: true
  force: false
torch_settings:
  device: cpu
debug: true
