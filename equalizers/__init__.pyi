from .dbp import DBP as DBP
from .elm import ELM as ELM
from .gmm import GMM as GMM
