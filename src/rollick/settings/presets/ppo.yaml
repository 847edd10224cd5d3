# Keys are environment ids without their version, or families.
# Most values are those that RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, MIT) found by tuning.
# docs/results.md says which have been measured.

# Classic control
CartPole:
  n_timesteps: 100_000
  n_envs: 8
  n_steps: 32
  n_epochs: 20
  batch_size: 256
  learning_rate: lin_1e-3
  clip_range: lin_0.2
  # With the Zoo's gamma of 0.98 and lambda of 0.8, some seeds let the cart drift off the track.
  gamma: 0.99
  gae_lambda: 0.95
  normalize: {norm_obs: false}
  ent_coef: 0.03  # A policy that has to survive its own noise keeps away from the edges.
Acrobot:
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 256
  n_epochs: 4
  gae_lambda: 0.94
  normalize: true
MountainCar:
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98
  normalize: true
MountainCarContinuous:
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 512
  batch_size: 256
  gamma: 0.999
  log_std_init: 0.5
  normalize: true
Pendulum:
  n_timesteps: 200_000
  n_envs: 4
  n_steps: 1024
  gamma: 0.9
  learning_rate: 1e-3

# Box2D
LunarLander: &lander
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 1024
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
LunarLanderContinuous: *lander
BipedalWalker:
  n_timesteps: 5_000_000
  n_envs: 32
  gamma: 0.999
  clip_range: 0.18
  normalize: true
BipedalWalkerHardcore:
  n_timesteps: 100_000_000
  n_envs: 16
  learning_rate: lin_2.5e-4
  clip_range: lin_0.2
  ent_coef: 0.001
  normalize: true

# MuJoCo
Ant: &mujoco
  n_timesteps: 1_000_000
  normalize: true
InvertedPendulum:
  <<: *mujoco
  n_timesteps: 100_000
InvertedDoublePendulum: *mujoco
Pusher: *mujoco
Reacher: *mujoco
Swimmer:
  <<: *mujoco
  n_envs: 4
  n_steps: 1024
  batch_size: 256
  gamma: 0.9999
  gae_lambda: 0.98
  learning_rate: 6e-4
HalfCheetah: &wide
  <<: *mujoco
  net_arch: {pi: [256, 256], vf: [256, 256]}
  activation_fn: relu
  ortho_init: false
  log_std_init: -2
  n_steps: 512
  n_epochs: 20
  batch_size: 64
  gamma: 0.98
  gae_lambda: 0.92
  learning_rate: 2.0633e-5
  clip_range: 0.1
  ent_coef: 0.000401762
  vf_coef: 0.58096
  max_grad_norm: 0.8
Hopper:
  <<: *wide
  n_epochs: 5
  batch_size: 32
  gamma: 0.999
  gae_lambda: 0.99
  learning_rate: 9.80828e-5
  clip_range: 0.2
  ent_coef: 0.00229519
  vf_coef: 0.835671
  max_grad_norm: 0.7
Humanoid:
  <<: *wide
  n_timesteps: 10_000_000
  n_epochs: 5
  batch_size: 256
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 3.56987e-5
  clip_range: 0.3
  ent_coef: 0.00238306
  vf_coef: 0.431892
  max_grad_norm: 2
HumanoidStandup:
  <<: *wide
  n_timesteps: 10_000_000
  batch_size: 32
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: 2.55673e-5
  clip_range: 0.3
  ent_coef: 3.62109e-6
  vf_coef: 0.430793
  max_grad_norm: 0.7
Walker2d:
  <<: *mujoco
  n_steps: 512
  n_epochs: 20
  batch_size: 32
  learning_rate: 5.05041e-5
  clip_range: 0.1
  ent_coef: 0.000585045
  vf_coef: 0.871923
  max_grad_norm: 1
any mujoco: *mujoco

# Tasks that need a memory. Choose one with the memory setting.
PendulumNoVel: &hidden
  n_timesteps: 300_000
  n_envs: 16
  n_steps: 64
  n_epochs: 4
  batch_size: 256
  gamma: 0.9
  learning_rate: lin_1e-3
  clip_range: lin_0.2
  normalize: true
  with_memory: {memory: {shared: true}}
CartPoleNoVel:
  <<: *hidden
  n_timesteps: 250_000
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: lin_2e-3
  vf_coef: 1
  # Once every episode is perfect the advantages are noise, and normalised they undo the policy.
  normalize_advantage: false
  with_gru: {normalize_advantage: true, gamma: 0.98, vf_coef: 0.5, n_epochs: 6, n_timesteps: 200_000}
MountainCarNoVel:
  <<: *hidden
  n_timesteps: 1_000_000
  gamma: 0.99
  gae_lambda: 0.98
MountainCarContinuousNoVel:
  <<: *hidden
  n_steps: 256
  gamma: 0.999
  log_std_init: 0.5
LunarLanderNoVel: &blind_lander
  <<: *hidden
  n_timesteps: 5_000_000
  n_envs: 32
  n_steps: 512
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  learning_rate: 3e-4
  ent_coef: 0.01
LunarLanderContinuousNoVel: *blind_lander
rollick/Recall:
  n_timesteps: 30_000
  n_envs: 16
  n_steps: 32
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2e-3
  with_memory: {memory: {shared: true}}
any popgym:
  n_timesteps: 5_000_000
  n_envs: 32
  n_steps: 64
  n_epochs: 3
  batch_size: 512
  gamma: 0.95  # At 0.8 a cart drifts off its track.
  # Most of these tasks pay for an answer at once, so later rewards are only noise to it.
  gae_lambda: 0.3
  normalize_advantage: false  # As for CartPoleNoVel.
  learning_rate: lin_2e-3_to_1e-4
  ent_coef: 0.01
  activation_fn: relu
  normalize: {norm_obs: false}
  eval_freq: 100_000
  with_memory:
    memory: {shared: true, dim: 128, chunk_length: 64}
    previous_action: {reward: false}  # As Morad et al. give it, arXiv 2303.01859.
  with_mamba2: {memory: {dim: 32}}
  with_trxl: &narrow {memory: {dim: 32, length: 64}}
  with_gtrxl: *narrow

# Grids and pixels
any minigrid: &minigrid
  n_timesteps: 1_000_000
  n_envs: 32
  n_steps: 64
  n_epochs: 4
  batch_size: 512
  learning_rate: lin_1e-3_to_2e-4
  ent_coef: 0.02
  with_memory: &shares {memory: {shared: true}}
  with_trxl: &long {memory: {length: 32}}
  with_gtrxl: *long
  with_episodic: &curious
    n_timesteps: 3_000_000
    n_envs: 16
    n_steps: 128
    n_epochs: 3
    gamma: 0.995
    learning_rate: lin_2e-3_to_2e-4
    ent_coef: 0.01
    activation_fn: relu  # Matching a cue to an object is an exclusive or, at which tanh is slow.
  with_noveld: *curious
  with_e3b: *curious
MiniGrid-MemoryS7: &cue
  <<: *curious
  n_envs: 32
  n_steps: 64
  gae_lambda: 0.8
  ent_coef: 0.02  # Going straight to either object pays half, so the policy must not settle early.
  # Neither the cue nor the object pays alone, and it takes many gradient steps to find the pair.
  batch_size: 256
  n_epochs: 4
  with_memory: *shares
  with_trxl: *long
  with_gtrxl: *long
MiniGrid-MemoryS11: *cue
any atari: &atari
  n_timesteps: 10_000_000
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2.5e-4
  clip_range: lin_0.1
  ent_coef: 0.01
  eval_freq: 250_000
  with_memory: &remembers {memory: {shared: true, dim: 256}}
  # After Burda et al., arXiv 1810.12894.
  with_rnd:
    n_timesteps: 500_000_000
    n_envs: 32
    n_epochs: 4
    batch_size: 1024
    gamma: 0.999
    gae_lambda: 0.95
    learning_rate: 1e-4
    clip_range: 0.1
    ent_coef: 0.001
    env_kwargs: {repeat_action_probability: 0.25}
    atari: {terminal_on_life_loss: false}
PongNoFrameskip:
  <<: *atari
  n_timesteps: 1_000_000
  center_filters: true
  n_epochs: 3
  learning_rate: lin_5e-4_to_5e-5
  clip_range: 0.2
  gae_lambda: 0.9
  with_memory: {<<: *remembers, n_timesteps: 10_000_000}
# After Pleines et al., arXiv 2309.17207.
any memory_gym:
  n_timesteps: 100_000_000
  n_envs: 32
  n_steps: 512
  n_epochs: 3
  batch_size: 2048
  gamma: 0.995
  learning_rate: lin_2.75e-4_to_1e-5
  clip_range: 0.1
  ent_coef: lin_1e-4_to_1e-6
  max_grad_norm: 0.25
  normalize_advantage: false
  optimizer_class: adamw
  eval_freq: 250_000
  with_memory: {memory: {shared: true, dim: 384, chunk_length: 128}}
  with_trxl: &deep {memory: {layers: 3, length: 119}}
  with_gtrxl: *deep

# The two-wheel robot
any robot: &robot
  n_timesteps: 200_000
  ent_coef: 0.03  # A policy that has to survive its own noise keeps some speed in reserve.
  gamma: 0.993  # Lower, it races and falls. From 0.995, standing before the line pays best.
  gae_lambda: 0.97
  n_envs: 8
  n_steps: 128
  batch_size: 128
  learning_rate: lin_1e-3
  normalize: {norm_obs: false}
  eval_freq: 20_000
rollick/TwoWheelSlope:
  <<: *robot
  # With more epochs or less entropy it learns to race, and falls on the way down at top speed.
  n_timesteps: 160_000
  n_steps: 32
  n_epochs: 2
  batch_size: 256
  gamma: 0.985
  gae_lambda: 0.95
  critic_learning_rate: lin_3e-3
  ent_coef: 0.1
  with_curiosity: {<<: *robot, n_epochs: 10, critic_learning_rate: null}
rollick/TwoWheelFollow:
  n_timesteps: 2_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 6
  gamma: 0.985  # Higher, it is slow to learn to follow.
  gae_lambda: 0.9
  learning_rate: lin_2e-3_to_5e-5
  ent_coef: lin_0.005
  normalize: true
  eval_freq: 100_000
  with_memory: {memory: {dim: 48, shared: true}}
  with_mingru: {memory: {span: 50}}
rollick/TwoWheelBalance:
  <<: *robot
  n_timesteps: 60_000
