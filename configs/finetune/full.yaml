rank: 0 # every weight is trained
