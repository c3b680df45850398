"""From a window of candles to a judged agent."""
