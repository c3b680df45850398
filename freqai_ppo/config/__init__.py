"""The settings under `freqai`, their checks, and the schema and page that come from them."""
