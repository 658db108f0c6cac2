# fedcxr study transfer configs/studies/transfer-fine-tuned.yaml --out studies/fine-tuned
#
# The transfer-asymmetry study with fine-tuning, cut down to minutes on a CPU: one size, small
# images and few steps. On a GPU, take out `image_size` and `holdout`, and raise `rounds`.
task:
  classes: [normal, pneumonia]
sites:
  guangzhou: {data: ../../cohorts/guangzhou/manifest.csv}
  bethesda: {data: ../../cohorts/bethesda/manifest.csv}
model: {image_size: 96}
rounds: 1                     # after the warm start
training: {local_steps: 10, learning_rate: 1.0e-4}    # one pass over 160 films
selection: {method: last}     # Validation could keep the warm start, which is the frozen study.
study:
  architectures: [mobilenetv2_100, efficientnet_b0]
  seeds: 6
  folds: 5
  sizes: [160]
  holdout: 40                 # films of each cohort, for each seed
