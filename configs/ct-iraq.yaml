# The public IQ-OTH/NCCD scans, dealt by patient to three simulated sites. Its 58 patients
# exercise the code and support no clinical claim.
task:
  modality: ct
  classes: [other, malignant]
sites:
  iraq:
    data: ../cohorts/ct-iraq/manifest.csv
    split_into: 3
    label_map: {normal: other, benign: other}   # 11 benign patients are too few for a class
model:
  encoder: mobilenetv3_small_100
  volume: {depth: 4, chunk: 32} # as many slices as the shortest stack has
split: {validation: 0, test: 0.3}
selection: {method: last}
site_standardisation: false     # the three sites share their scanners
# A site has four or five training patients with cancer. These limits suit public data in a
# simulation, and no hospital.
policy: {min_patients: 4, min_patients_per_scored_class: 2}
