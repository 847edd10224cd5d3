format_version: 1
preset: none
algo: sac
env: Pendulum-v1
n_timesteps: 40
seed: 0
n_envs: 1
vec_env: dummy
env_kwargs: {}
env_wrapper: []
gym_packages: []
normalize:
  norm_obs: false
  norm_reward: false
  clip_obs: 10.0
  clip_reward: 10.0
frame_stack: 1
replay_on_resume: null
gamma: 0.99
learning_rate: 0.0003
optimizer_class: adam
optimizer_kwargs:
  eps: null
  weight_decay: null
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
activation_fn: relu
use_sde: false
sde_sample_freq: -1
features_extractor_class: null
features_extractor_kwargs: {}
backend: torch
device: auto
num_threads: -1
eval_env: null
eval_env_kwargs: null
eval_freq: -1
eval_episodes: 5
n_eval_envs: 1
save_freq: -1
autosave_seconds: 60.0
log_folder: logs
tensorboard_log: null
log_interval: 4
verbose: 0
callback: []
buffer_size: 100
learning_starts: 20
batch_size: 8
train_freq:
- 1
- step
gradient_steps: 1
n_steps: 1
tau: 0.005
max_grad_norm: null
her: null
net_arch:
  pi:
  - 8
  qf:
  - 8
n_critics: 2
noise_type: null
noise_std: 0.1
noise_std_final: 0.0
ent_coef: auto
target_entropy: null
target_update_interval: 1
log_std_init: -3.0
