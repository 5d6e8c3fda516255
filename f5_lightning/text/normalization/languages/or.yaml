point: ଦଶମିକ
