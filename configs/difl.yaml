# Domain-invariant feature learning (Ravin et al.): ResNet-50, one labelled source, one unlabelled
# target. The paper tuned its two learning rates by hand and does not give them. Meant for a GPU.
task:
  classes: [normal, tuberculosis]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}
  delhi: {data: ../cohorts/delhi/manifest.csv, labels: evaluate-only, prevalence: like-others}
warm_start: false
site_standardisation: false
opacities: null
self_training: null
model: {encoder: resnet50, pooling: average, pooled_stages: 1}
rounds: 100
training:
  local_steps: 6              # short rounds keep the other site's summary fresh
  batch_size: 32
  learning_rate: 1.0e-4       # the classification step
  head_learning_rate: 1.0e-4
  weight_decay: 0
  unfrozen: 1
  batch_norm: shared
  class_weights: none
  augmentation: 0
alignment:
  method: adversarial
  weight: 0.1                 # the invariance step's rate, as a share of the one above
selection: {method: last}
