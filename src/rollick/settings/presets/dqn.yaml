# Keys are environment ids without their version, or families.
# Many values are those that RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, MIT) found by tuning.
# docs/results.md says which have been measured.

CartPole:
  n_timesteps: 50_000
  net_arch: [256, 256]
  # With one-step targets, about a third of the seeds end on a policy that drops the pole.
  n_steps: 3
  learning_rate: lin_1e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  train_freq: 256
  gradient_steps: 128
  target_update_interval: 10
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
MountainCar:
  n_timesteps: 120_000
  net_arch: [256, 256]
  # Without these two, the last policy of some seeds never reaches the flag.
  normalize: {norm_obs: true, norm_reward: false}
  n_steps: 3
  learning_rate: lin_2e-3
  batch_size: 128
  buffer_size: 10_000
  learning_starts: 1000
  gamma: 0.98
  train_freq: 16
  gradient_steps: 8
  target_update_interval: 600
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
Acrobot: &lander
  n_timesteps: 100_000
  net_arch: [256, 256]
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  gradient_steps: -1
  target_update_interval: 250
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
LunarLander: *lander

# Tasks that need a memory. Choose one with the memory setting.
rollick/Recall:
  n_timesteps: 12_000
  n_envs: 4
  learning_rate: 1e-3
  batch_size: 128
  learning_starts: 1000
  train_freq: 1
  target_update_interval: 250
  exploration_fraction: 0.3
  double_q: true

# Pixels
any atari:
  n_timesteps: 10_000_000
  buffer_size: 100_000
  learning_starts: 100_000
  target_update_interval: 1000
  exploration_final_eps: 0.01
  eval_freq: 250_000
  with_memory: {memory: {dim: 256}}

# The two-wheel robot
any robot: &robot
  n_timesteps: 150_000
  n_envs: 4
  learning_rate: lin_1e-3
  batch_size: 128
  learning_starts: 1000
  train_freq: 2
  gradient_steps: 4
  n_steps: 3
  target_update_interval: 500
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  double_q: true
  dueling: true
  eval_freq: 20_000
rollick/TwoWheelSlope:
  <<: *robot
  n_timesteps: 350_000
  # Without these four, the values of DQNMA's 81 actions can diverge.
  layer_norm: true
  dueling: false
  gamma: 0.985
  target_update_interval: 1000
  # A policy that learns to survive random actions keeps some wheel speed for the way down.
  exploration_fraction: 0.1
  exploration_final_eps: 0.06
rollick/TwoWheelBalance:
  <<: *robot
  n_timesteps: 60_000
