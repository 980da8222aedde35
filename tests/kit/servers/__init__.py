"""Real servers on loopback, and the links to them."""
