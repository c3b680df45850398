"""A running bot: its decisions, its history and its orders, as freqtrade provides them."""
