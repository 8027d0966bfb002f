from .dyna import DynaQ as DynaQ
from .monte_carlo import MCControl as MCControl
from .monte_carlo import MCPrediction as MCPrediction
from .q_learning import QLearning as QLearning
from .sarsa import Sarsa as Sarsa
from .td_prediction import TDPrediction as TDPrediction
from .truth import Truth as Truth
