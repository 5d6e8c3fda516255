# IPA from espeak-ng, in text.language or each clip's language. Requires the espeak extra.
g2p: espeak_ng
