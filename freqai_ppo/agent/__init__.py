"""A trained agent: its policy, its record and its predictions. Needs no torch."""
