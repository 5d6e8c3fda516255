# F5's tokens for Chinese and English, as used by the published weights.
g2p: f5_pinyin
