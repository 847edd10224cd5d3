format_version: 1
preset: none
algo: reinforce
env: released/Switches-v0
n_timesteps: 106
n_episodes: null
seed: 0
n_envs: 1
vec_env: dummy
env_kwargs: {}
env_wrapper:
- rollick.envs.tasks.masked.Masked:
    indices:
    - 2
gym_packages:
- released.user_code
atari: null
minigrid:
  pixels: false
  view_size: null
  tile_size: 28
  max_episode_steps: null
masked_indices: []
normalize:
  norm_obs: false
  norm_reward: false
  clip_obs: 10.0
  clip_reward: 10.0
frame_stack: 1
replay_on_resume: null
gamma: 0.99
learning_rate: 0.003
critic_learning_rate: null
optimizer_class: adam
optimizer_kwargs:
  eps: null
  weight_decay: null
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
activation_fn: gelu
dropout: []
layer_weight_decay: []
memory: null
curiosity: null
trained_agent: null
pretrain_buffer: null
pretrain: null
use_sde: false
sde_sample_freq: -1
features_extractor_class: null
features_extractor_kwargs: {}
backend: auto
compile: false
device: cpu
torch_deterministic: true
num_threads: 1
eval_env: null
eval_env_kwargs: null
eval_freq: -1
eval_episodes: 5
n_eval_envs: 1
save_freq: -1
autosave_seconds: 60.0
log_folder: logs
uuid: false
tensorboard_log: null
track: false
wandb_project_name: null
wandb_entity: null
wandb_group: null
wandb_tags: []
exp_name: null
capture_video: false
log_resources: false
log_interval: 10
verbose: 1
callback: []
n_steps: 16
baseline: false
normalize_advantage: true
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
