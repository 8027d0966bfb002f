from .actor_critic import ActorCritic as ActorCritic
from .ppo import PPO as PPO
from .reinforce import REINFORCE as REINFORCE
