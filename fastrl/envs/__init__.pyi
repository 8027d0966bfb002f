from .episodes import Episodes as Episodes
from .mazes import maze as maze
from .registry import make as make
from .simulator import Simulator as Simulator
