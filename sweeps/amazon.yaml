# Review sentiment across four product categories: 12 tasks, 72 trials each.
name: amazon
domains:
  books: amazon/books
  dvd: amazon/dvd
  electronics: amazon/electronics
  kitchen: amazon/kitchen
tasks: all
seed: 0
hold_out: 0.025  # labeled rows are scarce, and source accuracy decides nothing
model: {name: mlp, hidden: 50, scaling: log, favour_shared: true, favour_predictive: true}
train: {steps: 160, batch_size: 480}
methods:
  source_only:
    trials: 4
    model: {dropout: 0.93}
    train: {lr: 2e-3}
  cuda:
    trials: 32
    round: 16
    model: {dropout: {uniform: [0.28, 0.48]}}
    train:
      lr: {log_uniform: [5e-3, 1e-2]}
      weight_decay: {log_uniform: [12, 24]}
      ramp: 0.85
      average: 0.15
      match_shares: true
    target_weight: {log_uniform: [2.3, 4.2]}
    source_weight: {choice: [0, 0.3]}
    target_fakes_weight: {log_uniform: [2.3, 3.4]}
  cuda_generator:
    method: cuda
    trials: 4
    train: {batch_size: 240, lr: 5e-3, weight_decay: 16, ramp: 0.9, average: 0.15}
    target_weight: 1.5
    source_weight: 0
    target_fakes_weight: 3
    prior: {choice: [estimated, none]}
    fakes: generator
    generator_lr: {log_uniform: [2e-5, 3e-4]}
    noise_size: {choice: [32, 100]}
    kernel_scale: {log_uniform: [0.3, 3]}
  vada:
    trials: 24
    round: 12
    model: {scaling: tfidf, dropout: {uniform: [0.52, 0.72]}}
    train:
      lr: {log_uniform: [8e-4, 1.7e-3]}
      weight_decay: {log_uniform: [4, 12]}
      ramp: 1
    domain_weight: {log_uniform: [19, 38]}
    source_weight: {log_uniform: [0.3, 1.2]}
    target_weight: {log_uniform: [0.35, 0.8]}
    radius: {log_uniform: [0.13, 0.26]}
  dirt_t:
    from: vada
    trials: 8
    train: {lr: {log_uniform: [1.5e-4, 5e-4]}}
    teacher_weight: {log_uniform: [0.005, 0.05]}
    radius: {log_uniform: [0.1, 0.22]}
ceiling: true
