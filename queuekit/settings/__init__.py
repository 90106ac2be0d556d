"""Where settings come from, and the connections that they describe."""
