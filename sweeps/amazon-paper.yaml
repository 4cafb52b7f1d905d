# The rows of Table IV in Balgi and Dukkipati (2019), with the authors' recipe: raw counts, no
# ramp-up and no search. Accuracy is that of the last step, not of the best test epoch.
name: amazon-paper
domains:
  books: amazon/books
  dvd: amazon/dvd
  electronics: amazon/electronics
  kitchen: amazon/kitchen
tasks: all
seed: [0, 1, 2]
model: {hidden: 50, activation: sigmoid, dropout: 0.5, scaling: none}
train: {steps: 4500, batch_size: 128, lr: 1e-3, schedule: staircase, ramp: 0}
methods:
  ss: {method: source_only, trials: 1}
  ss+tu: &cuda {method: cuda, trials: 1, prior: source, source_weight: 0, target_fakes_weight: 0}
  ss+tu+su: {<<: *cuda, source_weight: 1}
  ss+tu+su+ta: {<<: *cuda, source_weight: 1, target_fakes_weight: 1}
  ss+tu+su+sa+ta: {<<: *cuda, source_weight: 1, target_fakes_weight: 1, source_fakes_weight: 1}
ceiling: true
