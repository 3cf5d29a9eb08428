"""The server's half: the round loop and the combined model. It holds no row."""
