# yaml-language-server: $schema=recipe.schema.json
# Short scenes for SAID, with acoustic-image labels as in STAIRS26. docs/imaged.md explains the settings.
# docs/keys.md explains every key.
seed: 0
scenes: 2048
duration_s: 2.0
sample_rate: 48000
array: tetra
recorder:
  gain_mismatch_db: 0.5
  band_limit_hz: 12000                    # the real recordings are sampled at 24 kHz
clips: {split: train, classes: all}
room:
  length_m: {log_uniform: [4, 10]}
  width_m: {log_uniform: [3.5, 8]}
  height_m: [2.5, 3.6]
  rt60_s: {log_uniform: [0.25, 0.8]}
  max_order: 4
  materials: {}
  air: {humidity_percent: [30, 70]}
  shapes: {share: 0.2, plans: [l, t, trapezoid]}
pose: {wall_margin_m: 1.0, height_m: [1.2, 1.6], tilt_deg: [0, 2]}
sources:
  count: {choice: [0, 1, 2, 3, 4], weights: [10, 59, 25, 5, 1]}   # about the polyphony of STARSS22
  level_db: [-38, -26]
  wall_margin_m: 0.1
  min_distance_m: 0.8
  eased_distance_m: 0.5
  max_distance_m: 3.2
  lead_in_s: 0.3                          # sources may start before the scene, as in an excerpt of a recording
  directivity: {pattern: loudspeaker, facing_deg: [-90, 90]}
  moving: {share: 0.1, speed_m_s: [0.3, 1.3]}
  by_class:                               # wider ranges than in STARSS22, whose rare classes come from few rooms
    female_speech: {height_m: [0.8, 1.8], directivity: {pattern: voice}}
    male_speech: {height_m: [0.8, 1.9], directivity: {pattern: voice}}
    clapping: {height_m: [0.6, 1.7]}
    telephone: {height_m: [0.3, 1.6]}
    laughter: {height_m: [0.6, 1.8]}
    domestic_sounds: {height_m: [0.1, 1.5]}
    footsteps: {height_m: 0.1, moving_share: 0.9}
    door: {height_m: [0.8, 2.0], moving_share: 0}
    music: {height_m: [0.2, 2.4], moving_share: 0}
    musical_instrument: {height_m: [0.4, 1.6]}
    water_tap: {height_m: [0.7, 1.4], moving_share: 0}
    bell: {height_m: [0.4, 2.3], moving_share: 0}
    knock: {height_m: [0.7, 1.7], moving_share: 0}
interferers: {count: [0, 2], level_db: [-46, -32]}
noise: {snr_db: [10, 30], field: diffuse}
targets: {kind: imaged}
