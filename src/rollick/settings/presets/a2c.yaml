# Keys are environment ids without their version, or families.
# Many values are those that RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, MIT) found by tuning.
# docs/results.md says which have been measured.
# maa2c uses this file too.

# Classic control
CartPole:
  n_timesteps: 500_000
  n_envs: 8
  learning_rate: lin_7e-4
Acrobot:
  n_timesteps: 500_000
  n_envs: 16
  normalize: true
MountainCar:
  n_timesteps: 1_000_000
  n_envs: 16
  normalize: true
Pendulum:
  n_timesteps: 1_000_000
  n_envs: 8
  n_steps: 8
  gamma: 0.9
  gae_lambda: 0.9
  learning_rate: lin_7e-4
  vf_coef: 0.4
  normalize: true

# Box2D
LunarLander:
  n_timesteps: 1_000_000
  n_envs: 8
  gamma: 0.995
  learning_rate: lin_8.3e-4
  ent_coef: 1e-5
LunarLanderContinuous: &continuous
  n_timesteps: 5_000_000
  n_envs: 4
  n_steps: 8
  gae_lambda: 0.9
  learning_rate: lin_7e-4
  vf_coef: 0.4
  normalize: true
BipedalWalker:
  <<: *continuous
  n_envs: 16
  learning_rate: lin_9.6e-4

# MuJoCo
Ant: &mujoco
  n_timesteps: 1_000_000
  normalize: true
HalfCheetah: *mujoco
Hopper: *mujoco
InvertedPendulum: *mujoco
Swimmer:
  <<: *mujoco
  gamma: 0.9999
Walker2d: *mujoco
Humanoid:
  <<: *mujoco
  n_timesteps: 2_000_000
any mujoco: *mujoco

# Grids and pixels
any minigrid:
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 8
  gae_lambda: 0.95
  learning_rate: 1e-3
  ent_coef: 0.01
any atari:
  n_timesteps: 10_000_000
  n_envs: 16
  ent_coef: 0.01
  vf_coef: 0.25
  eval_freq: 250_000

# The two-wheel robot
any robot: &robot
  n_timesteps: 200_000
  n_envs: 8
  n_steps: 16
  gae_lambda: 0.9
  optimizer_class: adam
  learning_rate: lin_2e-3
  normalize_advantage: true
  normalize: {norm_obs: false}
  eval_freq: 20_000
rollick/TwoWheelSlope:
  <<: *robot
  n_timesteps: 300_000
  # A wrong heading costs little until the river, so MAA2C needs long returns and a slow actor.
  n_steps: 32
  gae_lambda: 0.95
  gamma: 0.985
  learning_rate: lin_1e-3
  critic_learning_rate: lin_3e-3
  ent_coef: 0.1  # A policy that has to survive its own noise keeps a margin.
rollick/TwoWheelBalance:
  <<: *robot
  n_timesteps: 100_000
