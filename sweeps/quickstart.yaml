# Clean digits to slanted, blurred ones. The data ships with scikit-learn: nothing is downloaded.
name: quickstart
domains:
  clean: toy_digits/clean
  distorted: toy_digits/distorted
tasks: [clean->distorted]
model: {hidden: 64, scaling: none}  # pixels are already in [0, 1]
train: {steps: 300, lr: {log_uniform: [5e-3, 2e-2]}}
methods:
  source_only: {trials: 4}
  cuda:
    trials: 16
    target_weight: {log_uniform: [0.3, 3]}
    target_fakes_weight: {log_uniform: [0.03, 1]}
    prior: {choice: [estimated, none]}
  vada:
    trials: 8
    target_weight: {log_uniform: [0.1, 1]}
    radius: {log_uniform: [0.2, 0.6]}
  dirt_t:
    from: vada
    trials: 4
    train: {lr: 1e-3}
    radius: {log_uniform: [0.2, 0.6]}
ceiling: true
