# yaml-language-server: $schema=recipe.schema.json
# Two talkers in noise at six microphones, with the targets of separation, enhancement and dereverberation.
# docs/placed.md shows how to use them, and docs/keys.md explains every key.
seed: 0
scenes: 2048
duration_s: 4.0
sample_rate: 16000
array:                                    # a horizontal circle, 10 cm in diameter
  baffle: open
  radius_m: 0.05
  capsules_deg: [[0, 0], [60, 0], [120, 0], [180, 0], [-120, 0], [-60, 0]]
clips:
  split: train
  classes: [female_speech, male_speech]
  prefer_corpora: [vctk]
room:
  length_m: [4, 8]
  width_m: [3.5, 6]
  height_m: [2.5, 3.5]
  rt60_s: [0.2, 0.6]
  max_order: 4                            # image sources up to this order, then diffuse late reverberation
pose: {wall_margin_m: 0.8, height_m: [0.8, 1.5]}
sources:
  count: 2
  level_db: [-30, -25]
  wall_margin_m: 0.3
  min_distance_m: 0.75
  max_distance_m: 3
  min_separation_deg: 10
  gated: false                            # pauses and breaths are not muted
  by_class:
    female_speech: {height_m: [1.1, 1.8]}
    male_speech: {height_m: [1.1, 1.9]}
noise: {snr_db: [5, 25], field: diffuse}
stems: [full, direct, early, dry]
responses: {length_s: 0.6}
targets: {frame_rate: 10, maps: false}
