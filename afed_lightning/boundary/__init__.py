"""The one boundary between the server and the sites: what may be asked, and how it travels."""
