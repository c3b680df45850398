"""What lies in an identifier's two folders, and the formats that it is written in."""
