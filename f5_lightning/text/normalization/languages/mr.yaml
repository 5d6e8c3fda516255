point: दशांश
