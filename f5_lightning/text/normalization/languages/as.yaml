point: দশমিক
