# For word counts and other sparse rows. The networks have the ranges of the Amazon sweep, and
# enforce the estimated class prior. The classical methods are free to move away from it.
model: {hidden: 50, scaling: log, favour_shared: true, favour_predictive: true}
train: {steps: 160, batch_size: 480}
methods:
  logistic_regression: {trials: 1, scaling: tfidf, penalty: 3}
  self_training:
    trials: 2
    scaling: tfidf
    components: 256
    whitening: 0
    normalize: true
    shrinkage: 0.2
    source_weight: 1
    prior: {choice: [free, initial]}
  naive_bayes_em:
    trials: 4
    weighted: {choice: [true, false]}
    prior: {choice: [free, initial]}
  source_only: {trials: 1, model: {dropout: 0.9}, train: {lr: 2e-3}}
  cuda:
    trials: 3
    round: 2
    model: {dropout: {uniform: [0.28, 0.48]}}
    train: {lr: {log_uniform: [5e-3, 1e-2]}, weight_decay: 17, ramp: 0.85, average: 0.15, match_shares: true}
    target_weight: {log_uniform: [2.3, 4.2]}
    source_weight: 0
    target_fakes_weight: {log_uniform: [2.3, 3.4]}
  vada:
    trials: 3
    round: 2
    model: {scaling: tfidf, dropout: {uniform: [0.52, 0.72]}}
    train: {lr: {log_uniform: [8e-4, 1.7e-3]}, weight_decay: 7, ramp: 1}
    domain_weight: {log_uniform: [19, 38]}
    source_weight: 0.6
    target_weight: {log_uniform: [0.35, 0.8]}
    radius: 0.19
  dirt_t: {trials: 1, train: {lr: {log_uniform: [1.5e-4, 5e-4]}}, radius: 0.15}
