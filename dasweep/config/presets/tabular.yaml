# For tables of measurements, and any dense rows of a few classes. Their classes are seldom
# clusters, so the source keeps its weight and the unsupervised losses are small.
model: {hidden: 64, scaling: standard, dropout: 0.1}
train: {steps: 250, batch_size: 128, lr: {log_uniform: [4e-3, 1.5e-2]}, weight_decay: 1, ramp: 0.8}
methods:
  logistic_regression: {trials: 1, scaling: standard}
  boosted_trees: {trials: 2, extra_trees: {choice: [false, true]}}
  self_training:
    trials: 4
    scaling: {choice: [asinh, standard]}
    normalize: {choice: [false, true]}
    shrinkage: 0.2
    source_weight: 1
  self_training_per_domain:
    method: self_training
    trials: 2
    scaling: {choice: [asinh, standard]}
    per_domain: true
    shrinkage: 0.2
    source_weight: 1
  source_only: {trials: 1, train: {lr: 8e-3}}
  cuda:
    trials: 4
    round: 2
    model: {per_domain: {choice: [false, true]}}
    target_weight: {log_uniform: [0.01, 0.2]}
    source_weight: 0
    target_fakes_weight: 0
    prior: none
  vada:
    trials: 4
    round: 2
    model: {centre_logits: false}
    train: {match_shares: false}
    domain_weight: {log_uniform: [0.03, 0.5]}
    source_weight: 0.3
    target_weight: {log_uniform: [0.02, 0.2]}
    radius: {log_uniform: [0.2, 0.6]}
