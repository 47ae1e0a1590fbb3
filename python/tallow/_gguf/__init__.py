"""Reads llama.cpp's GGUF files as eager models. It needs the packages gguf and Transformers."""
