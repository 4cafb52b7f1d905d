# One Office-31 task with a fine-tuned ResNet-18, sized for a CPU. Papers use 224 pixels and
# thousands of steps: on a GPU, override input.size and train.steps, and set tasks=all.
name: office31-finetune
domains: {amazon: office31/amazon, dslr: office31/dslr, webcam: office31/webcam}
tasks: [amazon->webcam]
hold_out: 0.05
input: {size: 96}
model: {name: timm/resnet18.a1_in1k, dropout: 0.2}
train: {steps: 120, batch_size: 32, lr: 1e-2, backbone_lr_factor: 0.05, crop_and_flip: true}
methods:
  source_only: {trials: 1}
  mcc: {trials: 1}
