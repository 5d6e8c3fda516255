# The mel settings of the published F5 and Vocos weights: the defaults of fs, n_fft, hop_length, win_length and n_mels.
{}
