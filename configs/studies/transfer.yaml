# fedcxr study transfer configs/studies/transfer.yaml --out studies/transfer
#
# The transfer-asymmetry study with frozen encoders. Its Nigerian cohort was not available;
# bethesda stands in. Paths are relative to this file.
task:
  classes: [normal, pneumonia]
sites:
  guangzhou: {data: ../../cohorts/guangzhou/manifest.csv}
  bethesda: {data: ../../cohorts/bethesda/manifest.csv}
  # A cohort that is only tested on, and is reported apart:
  # kano: {data: kano/manifest.csv, labels: evaluate-only}
rounds: 0                     # Each film is encoded once, and each classifier is in closed form.
study:
  architectures: [mobilenetv2_100, efficientnet_b0]
  seeds: 6                    # Each has its own holdout. With fewer, no permutation p is below 0.05.
  folds: 5
  sizes: [50, 100, 160]       # balanced and nested; bethesda cannot fill the paper's 190
  adapt: false                # A model sees nothing of the other cohort.
