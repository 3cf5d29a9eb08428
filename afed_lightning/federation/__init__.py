"""The round loop, the requests that a server may make, and the transports that carry them. It knows no model."""
