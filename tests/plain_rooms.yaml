# Reverberant rooms with omnidirectional sources and an ideal array: the base recipe of the physics tests.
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
  length_m: {log_uniform: [3.5, 10]}
  width_m: {log_uniform: [3, 8]}
  height_m: [2.4, 3.6]
  rt60_s: {log_uniform: [0.3, 1.0]}
  max_order: 4                            # image sources up to this order, then diffuse late reverberation
  materials: {}                           # the default lists of common surfaces
  air: {humidity_percent: [30, 70]}
  shapes: {share: 0.2, plans: [l, t, trapezoid]}
pose: {wall_margin_m: 0.5, height_m: [1.0, 1.7], tilt_deg: [0, 3]}
sources:
  count: [1, 4]
  level_db: [-36, -26]
  wall_margin_m: 0.1
  max_distance_m: 4
  timing: {continuous_share: 0.5, on_s: [0.3, 1.0], off_s: [0.2, 0.6]}
  extended: {share: 0.5}
  moving: {share: 0.15, speed_m_s: [0.3, 1.3]}
  by_class:                               # wider ranges than in STARSS22, whose rare classes come from few rooms
    female_speech: {height_m: [0.8, 1.8]}
    male_speech: {height_m: [0.8, 1.9]}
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
noise: {snr_db: [6, 30], field: diffuse}
targets: {frame_rate: 10, sigma_deg: 4}
