# The F5 tokens of upstream 1.2.2, which inserts no spaces inside Latin text. The published weights use text=pinyin.
g2p: f5_pinyin_1_2_2
