# yaml-language-server: $schema=recipe.schema.json
# Short reverberant scenes, for models that must work on real recordings. docs/realism.md describes the settings.
# docs/keys.md explains every key.
seed: 0
scenes: 2048
duration_s: 2.0
sample_rate: 48000
array: tetra
recorder:
  gain_mismatch_db: 0.5
  foa_radius_m: [0.01, 0.025]             # used with array: foa; typical of A-format microphones
  band_limit_hz: 12000                    # the real recordings are sampled at 24 kHz
clips: {split: train, classes: all}
room:
  length_m: {log_uniform: [3.5, 10]}
  width_m: {log_uniform: [3, 8]}
  height_m: [2.4, 3.6]
  rt60_s: {log_uniform: [0.17, 1.0]}
  max_order: 4                            # image sources up to this order, then diffuse late reverberation
  materials: {}                           # the default lists of common surfaces
  air: {humidity_percent: [30, 70]}
  shapes: {share: 0.2, plans: [l, t, trapezoid]}
pose: {wall_margin_m: 0.5, height_m: [1.0, 1.7], tilt_deg: [0, 3]}
sources:
  count: {choice: [0, 1, 2, 3, 4], weights: [12, 40, 33, 12, 3]}   # real polyphony is low, and often 0
  level_db: [-36, -26]
  wall_margin_m: 0.1
  min_distance_m: 0.5
  distance_m: {log_uniform: [0.7, 3.5]}
  lead_in_s: 0.3                          # sources may start before the scene, as in an excerpt of a recording
  directivity: {pattern: loudspeaker, facing_deg: [-60, 60]}
  extended: {share: 0.2}
  moving: {share: 0.15, speed_m_s: [0.3, 1.3]}
  by_class:
    female_speech: {directivity: {pattern: voice}}
    male_speech: {directivity: {pattern: voice}}
interferers: {count: {choice: [0, 1, 2], weights: [65, 30, 5]}, level_db: [-46, -32]}
noise: {snr_db: [8, 35], field: diffuse}
targets: {frame_rate: 10, sigma_deg: 4}
