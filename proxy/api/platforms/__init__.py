"""Routes that speak a privacy platform's own protocol."""
