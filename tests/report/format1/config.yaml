task:
  modality: xray
  classes:
  - clear
  - opacity
model:
  encoder: compact
  image_size: 96
  pooling: zones
  pooled_stages: 3
  segmentation: false
  separable: false
  weights: none
rounds: 3
seed: 0
split:
  validation: 0.1
  test: 0.2
warm_start: true
shrinkage: 3.0
nuisance_directions: true
site_standardisation: true
training:
  local_steps: 4
  batch_size: 16
  optimiser: adamw
  learning_rate: 0.001
  head_learning_rate: 0.001
  weight_decay: 0.0001
  schedule: constant
  loss: cross-entropy
  focal_gamma: 2.0
  class_weights: balanced
  batch_norm: shared
  unfrozen: 1.0
  augmentation: 1.0
  segmentation_weight: 1.0
  decoder_learning_rate: 0.005
aggregation:
  method: fedavg
  proximal_weight: 0.0
  server_learning_rate: 1.0
selection:
  method: average
  patience: 5
opacities:
  healthy: clear
  diseased: opacity
  share: 0.5
self_training:
  confident: 0.7
  first_round: 3
alignment:
  method: mmd
  weight: 0.3
  bandwidths:
  - 0.5
  - 1.0
  - 2.0
dro:
  groups:
  - site
  alpha: 0.5
  step_size: 0.5
  age_bands:
  - 18
  - 40
  - 65
sites:
  city:
    data: /cache/synthetic-demo/city/manifest.csv
    images: null
    sheet: null
    encoding: utf-8-sig
    columns: {}
    label_map: {}
    name_pattern: null
    chest_body_parts: []
    skip_faults: false
    labels: train
    prevalence: null
  district:
    data: /cache/synthetic-demo/district/manifest.csv
    images: null
    sheet: null
    encoding: utf-8-sig
    columns: {}
    label_map: {}
    name_pattern: null
    chest_body_parts: []
    skip_faults: false
    labels: train
    prevalence: null
  rural:
    data: /cache/synthetic-demo/rural/manifest.csv
    images: null
    sheet: null
    encoding: utf-8-sig
    columns: {}
    label_map: {}
    name_pattern: null
    chest_body_parts: []
    skip_faults: false
    labels: train
    prevalence: null
  clinic:
    data: /cache/synthetic-demo/clinic/manifest.csv
    images: null
    sheet: null
    encoding: utf-8-sig
    columns: {}
    label_map: {}
    name_pattern: null
    chest_body_parts: []
    skip_faults: false
    labels: evaluate-only
    prevalence:
      opacity: 0.2
policy:
  min_patients: 10
  min_patients_per_scored_class: 3
  max_directions: 32
  patients_per_direction: 25
  feature_statistics: true
  group_columns: null
simulation:
  workers: 0
  threads: 1
federation:
  quorum: all
  join_deadline: 86400.0
  round_deadline: 3600.0
  silence_deadline: 300.0
