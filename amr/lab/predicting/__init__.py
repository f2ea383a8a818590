"""`predict`: a recorded run, replayed on the virtual clock in another setting."""
