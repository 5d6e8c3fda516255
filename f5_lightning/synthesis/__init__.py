"""From a checkpoint, a reference and a text to speech."""
