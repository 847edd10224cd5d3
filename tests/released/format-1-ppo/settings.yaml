format_version: 1
preset: none
algo: ppo
env: CartPole-v1
n_timesteps: 40
seed: 0
n_envs: 1
vec_env: dummy
env_kwargs: {}
env_wrapper: []
gym_packages: []
normalize:
  norm_obs: true
  norm_reward: true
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
activation_fn: tanh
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
log_interval: 1
verbose: 0
callback: []
n_steps: 16
n_epochs: 10
batch_size: 16
gae: true
gae_lambda: 0.95
normalize_advantage: true
clip_range: 0.2
clip_range_vf: null
target_kl: null
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
net_arch:
  pi:
  - 8
  vf:
  - 8
ortho_init: true
log_std_init: 0.0
