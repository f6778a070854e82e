# yaml-language-server: $schema=recipe.schema.json
# Stage 2 of SAID: 1-6 extended sources of the 13 classes, in white noise.
# docs/recipes.md lists where it departs from the published renderer, and docs/keys.md explains every key.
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
  count: {choice: [1, 2, 3, 4, 5, 6], weights: [62.34, 27.45, 8.26, 1.64, 0.22, 0.08]}
  level_db: -21.94                        # every clip has an RMS of 0.08 before the room
  level_at: 1m
  wall_margin_m: 0.2
  min_distance_m: 1.0                     # from the array and from each other
  eased_distance_m: 0.5                   # where a small room has no such position
  timing:
    continuous_share: 0.3
    interval_count: [1, 3]
    on_s: [0.2, 1.0]
    off_s: 0.05                           # the minimum gap
  extended:
    share: 1.0
    radius_deg: {choice: [3, 8, 13], weights: [0.30, 0.45, 0.25]}
    spacing_deg: 4
  by_class:                               # percent of the sources; null makes the classes equally likely
    female_speech: {weight: 24.89}
    male_speech: {weight: 27.35}
    clapping: {weight: 0.48}
    telephone: {weight: 0.82}
    laughter: {weight: 2.74}
    domestic_sounds: {weight: 16.61}
    footsteps: {weight: 1.63}
    door: {weight: 0.47}
    music: {weight: 21.63}
    musical_instrument: {weight: 2.21}
    water_tap: {weight: 0.46}
    bell: {weight: 0.42}
    knock: {weight: 0.30}
noise: {snr_db: [10, 30]}
targets: {frame_rate: 10, flat_deg: 3, sigma_deg: 1.25}   # a plateau with a narrow edge
