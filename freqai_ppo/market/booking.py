"""The names under which training still imports the ledger."""

from freqai_ppo.market.ledger import Books
from freqai_ppo.market.ledger import simulate as simulate_settled

__all__ = ["Books", "simulate_settled"]
