"""Decoding, cropping and batching images."""
