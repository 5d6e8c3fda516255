"""Every export format: safetensors with a model card, upstream's layout, and ONNX with its torch-free runner."""
