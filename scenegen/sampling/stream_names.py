"""The names of the random streams of a scene. `{}` is filled in with `str.format`.

Each name is part of a seed (see `random_streams.py`). Changing one character changes the scenes of every recipe.
"""

# Room
ROOM = "room"
FLOOR_PLAN = "plan"
MATERIALS = "materials"
HUMIDITY = "air"
RT60 = "decay"
ROOM_TYPE = "measured"
RIR_SET = "site"
RIR_REPETITION = "repeat"
RETRY = "{} again {}"  # stream name, attempt

# Array pose
ARRAY_POSE = "pose"
ARRAY_HEIGHT = "array height"
ARRAY_TILT = "tilt"

# Microphones and noise
FOA_RADIUS = "foa radius"
MICROPHONE_GAIN = "gain {}"
NOISE = "noise"

# Sources that emit one event, by slot
SOURCE_COUNT = "count"
SOURCE_SIGNAL = "sound {}"
SOURCE_PATCH = "patch {}"
SOURCE_POSITION = "place {}"
SOURCE_TRAJECTORY = "walk {}"

# Timelines: sources by index in the source pool, and activity segments by index in the schedule
SCHEDULE = "schedule"
SOURCE_ASSIGNMENT = "casting"
POOL_SOURCE = "member {}"
POOL_PATCH = "cast patch {}"
POOL_LATE_REVERB = "tail cast {}"
SEGMENT = "turn {}"
SEGMENT_POSITION = "turn place {}"
SEGMENT_TRAJECTORY = "turn walk {}"

# Interferers, by index
INTERFERER_COUNT = "interferers"
INTERFERER = "interferer {}"
INTERFERER_POSITION = "interferer place {}"

# Any source, by its slot, its source_id, or the name of its SEGMENT or INTERFERER stream
LATE_REVERB = "tail {}"
SPEED = "speed {}"
EQUALIZER = "eq {}"
FACING = "facing {} {}"  # whether it is an interferer, source_id

# Feasibility check
TRIAL_CLASSES = "classes"
