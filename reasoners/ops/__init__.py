"""Tuned and fused implementations of standard layers.

While `torch.backends.mkldnn.enabled` is False, as under `vasr.use_reference_kernels()`, oneDNN's linear kernel,
Winograd convolution and `torch.compile` are replaced by torch's eager operators.
"""
