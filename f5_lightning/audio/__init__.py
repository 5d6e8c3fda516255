"""Audio files, the mel spectrogram and vocoders."""
