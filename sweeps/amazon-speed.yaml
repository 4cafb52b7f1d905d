# A search of CUDA at the paper's batch size, for `python -m benchmarks.speed amazon-speed`.
name: amazon-speed
domains:
  books: amazon/books
  dvd: amazon/dvd
  electronics: amazon/electronics
  kitchen: amazon/kitchen
tasks: all
model: {hidden: 50, scaling: log}
train: {steps: 500, batch_size: 128, lr: {log_uniform: [5e-4, 5e-3]}}
methods:
  cuda:
    trials: 32
    round: 16
    target_weight: {log_uniform: [0.3, 3]}
    source_weight: {log_uniform: [0.1, 1]}
    target_fakes_weight: {log_uniform: [0.3, 3]}
    fakes: gaussian
