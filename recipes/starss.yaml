# yaml-language-server: $schema=recipe.schema.json
# One-minute scenes with the statistics of STARSS22. docs/realism.md compares the two.
# docs/keys.md explains every key.
seed: 0
scenes: 1200                              # as many as the challenge's usual synthetic set
duration_s: 60
sample_rate: 24000
array: tetra                              # or foa
recorder: {gain_mismatch_db: 0.5, foa_radius_m: [0.001, 0.015]}
clips: {split: train, classes: all}
room:
  length_m: {log_uniform: [4, 10]}
  width_m: {log_uniform: [3.5, 8]}
  height_m: [2.5, 3.6]
  rt60_s: {log_uniform: [0.2, 1.0]}
  max_order: 4
  materials: {}
  air: {humidity_percent: [30, 70]}
  shapes: {share: 0.2, plans: [l, t, trapezoid]}
pose: {wall_margin_m: 1.0, height_m: [1.4, 1.6], tilt_deg: [0, 2]}
timeline:
  overlap_shares: [17.7, 54.1, 23.3, 4.2, 0.6]   # percent of the time with 0, 1, 2, 3 and 4 sources
  max_overlap: 4
sources:
  count: [8, 12]                          # the maximum number of people and objects in a scene
  level_db: [-38, -26]
  level_at: 1m                            # so that far sources are quieter
  wall_margin_m: 0.1
  min_distance_m: 0.5
  distance_m: {log_uniform: [0.7, 6]}     # most are near, but some are across the room
  max_distance_m: 6
  directivity: {pattern: loudspeaker, facing_deg: [-90, 90]}
  moving: {share: 0, speed_m_s: [0.3, 1.3]}
  by_class:                               # weight: percent of the active time, raised to 1 for rare classes
    female_speech: {weight: 21.7, length_s: {log_uniform: [0.4, 7]}, height_m: [0.7, 1.5], moving_share: 0.05,
                    directivity: {pattern: voice}}
    male_speech: {weight: 35.4, length_s: {log_uniform: [0.4, 7]}, height_m: [0.7, 1.55], moving_share: 0.08,
                  directivity: {pattern: voice}}
    clapping: {weight: 1, length_s: {log_uniform: [0.8, 5.5]}, height_m: [0.6, 1.2], moving_share: 0.01}
    telephone: {weight: 1.5, length_s: {log_uniform: [0.8, 14]}, height_m: [0.4, 1.1], moving_share: 0.02}
    laughter: {weight: 2.3, length_s: {log_uniform: [0.4, 2.8]}, height_m: [0.3, 1.4], moving_share: 0.16}
    domestic_sounds: {weight: 17.3, length_s: {log_uniform: [2, 150]}, height_m: [0.1, 0.7], moving_share: 0.02, max_overlap: 1}
    footsteps: {weight: 1.6, length_s: {log_uniform: [0.6, 6.5]}, height_m: 0.1, moving_share: 0.9}
    door: {weight: 1, length_s: {log_uniform: [0.4, 6]}, height_m: [1.1, 1.7], moving_share: 0}
    music: {weight: 24, length_s: {log_uniform: [15, 170]}, height_m: [0.3, 1.0], moving_share: 0, max_overlap: 1}
    musical_instrument: {weight: 3.2, length_s: {log_uniform: [5, 65]}, height_m: [0.6, 1.1], moving_share: 0.04}
    water_tap: {weight: 1, length_s: {log_uniform: [2, 15]}, height_m: [1.0, 1.4], moving_share: 0, max_overlap: 1}
    bell: {weight: 1.5, length_s: {log_uniform: [2, 5]}, height_m: [0.4, 1.2], moving_share: 0}
    knock: {weight: 1, length_s: {log_uniform: [0.4, 1.5]}, height_m: [1.0, 1.6], moving_share: 0}
interferers: {count: [0, 2], level_db: [-48, -34], pause_s: [2, 20]}
noise: {snr_db: [6, 30], field: diffuse}
targets: {frame_rate: 10, sigma_deg: 4, maps: false}
