rank: 16
alpha: null # defaults to the rank
