# For tables whose text and whose other columns both predict the class. Rows are not normalized,
# since thousands of words would then outweigh a few numbers.
model: {hidden: 50, scaling: log, favour_shared: true, dropout: 0.3}
train: {steps: 200, batch_size: 256, lr: 3e-3, weight_decay: 10, ramp: 0.8}
methods:
  logistic_regression: {trials: 2, scaling: log, penalty: {choice: [3, 30]}}
  boosted_trees: {trials: 2, extra_trees: {choice: [false, true]}}
  self_training:
    trials: 2
    scaling: log
    whitening: 0
    shrinkage: 0.1
    source_weight: 1
    prior: {choice: [free, initial]}
  source_only: {trials: 1}
  cuda:
    trials: 4
    round: 2
    target_weight: {log_uniform: [0.02, 1]}
    source_weight: 0
    target_fakes_weight: 0
    prior: {choice: [estimated, none]}
  vada:
    trials: 3
    round: 2
    model: {centre_logits: false}
    train: {match_shares: false}
    domain_weight: {log_uniform: [0.03, 1]}
    source_weight: 0.3
    target_weight: {log_uniform: [0.05, 0.5]}
    radius: {log_uniform: [0.2, 0.6]}
