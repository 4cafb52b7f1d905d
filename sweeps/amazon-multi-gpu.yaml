# The CUDA paper's placement: each trial on 4 workers of 64 rows. A worker takes a GPU if there are
# any, and a core otherwise.
name: amazon-multi-gpu
domains:
  books: amazon/books
  dvd: amazon/dvd
  electronics: amazon/electronics
  kitchen: amazon/kitchen
tasks: all
model: {hidden: 50, scaling: log, favour_shared: true}
train: {steps: 300, batch_size: 256}
resources: {workers: 4, pack_size: 32}  # every pack starts a Ray Train job, so packs are large
methods:
  source_only: {trials: 4, model: {dropout: 0.92}, train: {lr: 1.5e-3}}
  cuda:
    trials: 32
    round: 32
    train: {lr: {log_uniform: [1.2e-3, 2.5e-3]}, weight_decay: 16, ramp: 0.9, average: 0.12}
    target_weight: {log_uniform: [2, 4.5]}
    source_weight: 0
    target_fakes_weight: {log_uniform: [2.5, 4.5]}
    prior: {choice: [estimated, none]}
  vada:
    trials: 32
    round: 32
    model: {scaling: tfidf, dropout: 0.3}
    train: {lr: {log_uniform: [7e-4, 2e-3]}, weight_decay: 10, ramp: 0.75}
    domain_weight: {log_uniform: [14, 40]}
    source_weight: 0.15
    target_weight: {log_uniform: [0.3, 0.9]}
    radius: 0.25
  dirt_t: {from: vada, trials: 8, train: {lr: {log_uniform: [5e-5, 5e-4]}}, radius: 0.25}
