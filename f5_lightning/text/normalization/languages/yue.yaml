gap: ''
