# Office-31 on a frozen encoder. For the papers' backbone: input.encoder=microsoft/resnet-50.
# The groups are a variant of `adapt`'s embedding preset. There are two components for each class.
name: office31
domains: {amazon: office31/amazon, dslr: office31/dslr, webcam: office31/webcam}
tasks: all
hold_out: 0.05
input: {encoder: facebook/dinov2-small}
model: {hidden: 128, scaling: standard, per_domain: true, components: 62}
train: {steps: 300, lr: 3e-3, weight_decay: 1, ramp: 0.7}
methods:
  logistic_regression: {trials: 1, scaling: standard}
  self_training:
    trials: 4
    scaling: unit
    normalize: true
    per_domain: {choice: [false, true]}
    prior: {choice: [free, initial]}
  self_training_low_rank:
    method: self_training
    trials: 4
    scaling: standard
    per_domain: true
    components: 62
    normalize: {choice: [false, true]}
    prior: {choice: [free, initial]}
  source_only: {trials: 1, model: {components: 0}, train: {lr: 1e-3}}
  cuda:
    trials: 4
    target_weight: {log_uniform: [1, 2]}
    source_weight: 0
    target_fakes_weight: {log_uniform: [1, 2]}
    train: {match_shares: true}
  vada:
    trials: 4
    domain_weight: 0.1
    target_weight: {log_uniform: [0.5, 1.5]}
    radius: {log_uniform: [1.5, 2.5]}
