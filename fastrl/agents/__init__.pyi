from .base import Agent as Agent
from .setup import Setup as Setup
