"""What lies under `models/<identifier>`, and the formats that it is written in."""
