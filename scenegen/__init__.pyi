from .classes import CLASS_NAMES as CLASS_NAMES
from .datasets.simulation import simulate as simulate
from .datasets.windowing import windows as windows
from .dcase.starss.reader import open_starss as open_starss
from .rendering.audio import impulse_responses as impulse_responses
from .store.reader import open_store as open_store
from .streams.blending import blend as blend
from .streams.stream import stream as stream
from .support.errors import ScenegenError as ScenegenError
from .targets.accdoa import multi_accdoa as multi_accdoa
from .targets.channel_swaps import channel_swaps as channel_swaps
from .targets.frames import frame_maps as frame_maps
from .viewing.notebook import show as show

__version__: str
