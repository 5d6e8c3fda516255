# Subwords from a SentencePiece model that is trained on the corpus, unless text.bpemodel names one.
token_type: bpe
bpe_size: 500
