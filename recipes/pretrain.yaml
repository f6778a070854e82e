# yaml-language-server: $schema=recipe.schema.json
# Stage 1 of SAID: 0-4 talkers as point sources, without noise.
# docs/recipes.md lists where it departs from the published renderer, and docs/keys.md explains every key.
seed: 0
scenes: 2048                              # the published training used 2,500,000
duration_s: 2.0
sample_rate: 48000
array: tetra
clips:
  split: train
  classes: [female_speech, male_speech]
  prefer_corpora: [vctk]                  # VCTK alone, where the bank has it
room:
  length_m: {log_uniform: [2, 10]}
  width_m: {log_uniform: [2, 10]}
  height_m: {log_uniform: [2, 4]}         # capped by length and width, as published
  absorption: [0.0, 0.5]
  max_order: 5
pose: {wall_margin_m: 0.2, azimuth_deg: [-180, 180]}
sources:
  count: [0, 4]
  level_db: [-36, -26]                    # dBFS at the array's center; our choice
  wall_margin_m: 0.2
  min_distance_m: 1.0                     # from the array and from each other
  eased_distance_m: 0.5                   # where a small room has no such position
  timing:
    continuous_share: 0.3
    interval_count: [1, 3]
    on_s: [0.2, 1.0]
    off_s: 0.05                           # the minimum gap
targets: {frame_rate: 100, sigma_deg: 4}
