from .reinforce import REINFORCE as REINFORCE
