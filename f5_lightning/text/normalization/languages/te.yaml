point: పాయింట్
