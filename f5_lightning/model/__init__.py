"""The network and the flow: tensors in, tensors out.

Shapes share one legend: B batch, T mel frames, N patches of frames, L text tokens, S samples, M mel bins,
D hidden size, E text embedding size.
"""
