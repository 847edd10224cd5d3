# Keys are environment ids without their version. docs/results.md says which have been measured.

CartPole: &small
  n_timesteps: 500_000
  n_envs: 4
  learning_rate: lin_3e-3
  normalize: true
Acrobot: *small
InvertedPendulum: *small
LunarLander:
  <<: *small
  n_timesteps: 2_000_000
any mujoco:
  n_timesteps: 1_000_000
  normalize: true

# The two-wheel robot
any robot: &robot
  n_timesteps: 200_000
  learning_rate: lin_3e-3
  gamma: 0.98
  normalize: {norm_obs: false}
  eval_freq: 20_000
rollick/TwoWheelSlope:
  <<: *robot
  learning_rate: lin_2e-3
  ent_coef: 0.1  # A policy that has to survive its own noise keeps a margin.
rollick/TwoWheelBalance:
  <<: *robot
  n_timesteps: 100_000
