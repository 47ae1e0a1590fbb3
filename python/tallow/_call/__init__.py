"""What a call of compiled code needs: the checks of its arguments, and the guards on the model."""
