from . import pieces as pieces
from .base import Agent as Agent
from .setup import Setup as Setup
