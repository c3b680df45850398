"""FreqAI's feature frame, made from a strategy's own methods."""
