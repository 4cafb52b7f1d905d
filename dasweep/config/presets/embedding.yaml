# For embeddings, histograms, spectra and other long dense rows. On all their features a model
# memorizes its own pseudo-labels, so the adapting methods see the principal components only.
model: {hidden: 128, scaling: standard, per_domain: true, components: 32}
train: {steps: 300, lr: 3e-3, weight_decay: 1, ramp: 0.7}
methods:
  logistic_regression: {trials: 1, scaling: standard}
  self_training:
    trials: 4
    scaling: asinh
    normalize: {choice: [false, true]}
    prior: {choice: [free, initial]}
  self_training_per_domain:
    method: self_training
    trials: 4
    scaling: {choice: [asinh, unit]}
    per_domain: true
    normalize: {choice: [false, true]}
    prior: initial
  self_training_low_rank:
    method: self_training
    trials: 4
    scaling: standard
    per_domain: true
    components: {choice: [32, 64]}
    prior: {choice: [free, initial]}
  source_only: {trials: 1, model: {components: 0}, train: {lr: 1e-3}}
  cuda:
    trials: 4
    round: 2
    target_weight: {log_uniform: [0.7, 2.5]}
    source_weight: 0
    target_fakes_weight: {log_uniform: [0.7, 2.5]}
    train: {match_shares: true}
  vada:
    trials: 4
    round: 2
    domain_weight: {log_uniform: [0.05, 0.2]}
    target_weight: {log_uniform: [0.5, 1.5]}
    radius: {log_uniform: [1.5, 2.5]}
  dirt_t: {trials: 1, train: {steps: 150, lr: 5e-4, ramp: 0}, radius: {log_uniform: [1.5, 2.5]}}
