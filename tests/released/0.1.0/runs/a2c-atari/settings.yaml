format_version: 1
preset: none
algo: a2c
env: ALE/Breakout-v5
n_timesteps: 106
n_episodes: null
seed: 0
n_envs: 1
vec_env: dummy
env_kwargs:
  max_num_frames_per_episode: 200
env_wrapper: []
gym_packages: []
atari:
  frame_skip: 4
  noop_max: 30
  screen_size: 36
  terminal_on_life_loss: true
  clip_reward: true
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
frame_stack: 4
replay_on_resume: null
gamma: 0.99
learning_rate: 0.0001
critic_learning_rate: null
optimizer_class: rmsprop
optimizer_kwargs:
  eps: null
  weight_decay: null
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
activation_fn: tanh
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
log_interval: 100
verbose: 1
callback: []
n_steps: 16
gae: true
gae_lambda: 1.0
normalize_advantage: false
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
