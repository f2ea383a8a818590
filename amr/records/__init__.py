"""How keys and values are held, ordered and sent."""
