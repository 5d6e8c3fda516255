point: ദശാംശം
