# One cross-population condition of the transfer-asymmetry study, as a single run: train on the
# Guangzhou cohort, test on another with no adaptation. studies/transfer.yaml is the whole study.
# Its Nigerian cohort was not available; bethesda stands in.
task:
  classes: [normal, pneumonia]
sites:
  guangzhou: {data: ../cohorts/guangzhou/manifest.csv}
  bethesda: {data: ../cohorts/bethesda/manifest.csv, labels: evaluate-only, prevalence: like-others}
warm_start: false
site_standardisation: false
opacities: null
self_training: null
model:
  encoder: mobilenetv2_100    # the study also uses efficientnet_b0
  pooling: average
  pooled_stages: 1
rounds: 20                    # the study's summary gives no optimiser settings
training: {learning_rate: 1.0e-4, head_learning_rate: 1.0e-3, unfrozen: 1, batch_norm: shared}
selection: {method: loss}
