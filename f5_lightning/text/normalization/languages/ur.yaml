point: اعشاریہ
