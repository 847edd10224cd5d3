# Keys are environment ids without their version, or families.
# Many values are those that RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, MIT) found by tuning.
# docs/results.md says which have been measured.

CartPole:
  n_timesteps: 50_000
  net_arch: [256, 256]
  n_quantiles: 10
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
  n_quantiles: 25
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
  n_quantiles: 25
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  gradient_steps: -1
  target_update_interval: 250
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
LunarLander: *lander

any atari:
  n_timesteps: 10_000_000
  buffer_size: 100_000
  learning_starts: 50_000
  exploration_fraction: 0.025
  eval_freq: 250_000
  with_memory: {memory: {dim: 256}}
