point: kablelis
minus: minus
