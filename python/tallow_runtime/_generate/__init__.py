"""What `Generator.generate` does with the arguments of Transformers, and with the new tokens."""
