# FairCXRnet with its published settings: the network of at most 200,000 parameters.
# The paper's Nigerian cohort was not available, so public cohorts stand in. Meant for a GPU.
task:
  classes: [normal, pneumonia, tuberculosis, covid19]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}      # has lung masks
  montgomery: {data: ../cohorts/montgomery/manifest.csv}  # has lung masks
  bethesda: {data: ../cohorts/bethesda/manifest.csv}
  guangzhou: {data: ../cohorts/guangzhou/manifest.csv}
  hannover: {data: ../cohorts/hannover/manifest.csv}
warm_start: false
site_standardisation: false
model:
  encoder: compact
  segmentation: true          # the decoder, and attention-guided fusion
  pooling: average
  pooled_stages: 1
rounds: 100                   # not published; early stopping ends the run
training:
  local_steps: 20
  batch_size: 32
  learning_rate: 1.0e-4       # Adam, for every part of the network
  head_learning_rate: 1.0e-4
  decoder_learning_rate: 1.0e-4
  weight_decay: 0
  schedule: plateau
  unfrozen: 1
  batch_norm: shared
  class_weights: none
  segmentation_weight: 1      # λ_seg is not published
alignment:
  method: mmd
  weight: 0.1                 # nor is λ_mmd
  bandwidths: [0.125, 0.25, 0.5, 1, 2]
selection: {method: loss, patience: 10}
