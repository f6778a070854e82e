# A fixed workload of the speed benchmarks: 1-6 extended sources, all counts equally likely. Do not edit it.
# recipes/sourcebank.yaml has the published distribution.
seed: 0
scenes: 2048                              # the published training used 500,000
duration_s: 2.0
sample_rate: 48000
array: tetra
clips: {split: train, classes: all}       # a class is drawn first, then a clip of it
room:
  length_m: {log_uniform: [2, 10]}
  width_m: {log_uniform: [2, 10]}
  height_m: {log_uniform: [2, 4]}         # capped by length and width, as published
  absorption: [0.0, 0.5]
  max_order: 5
pose: {wall_margin_m: 0.2, azimuth_deg: [-180, 180]}
sources:
  count: [1, 6]
  level_db: [-36, -26]                    # dBFS at the array's centre
  wall_margin_m: 0.2
  min_distance_m: 1.0                     # from the array and from each other
  eased_distance_m: 0.5                   # where a small room has no such place
  timing:
    continuous_share: 0.5
    on_s: [0.3, 1.0]
    off_s: [0.2, 0.6]
  extended:
    share: 1.0
    radius_deg: {choice: [3, 8, 13], weights: [0.30, 0.45, 0.25]}
    spacing_deg: 4
noise: {snr_db: [10, 30]}
targets: {frame_rate: 10, sigma_deg: 4}
