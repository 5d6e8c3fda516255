"""The default limits that `prepare` and training share."""

MIN_SECONDS = 0.1
MAX_SECONDS = 30.0
# The minimum and maximum duration of a segment of a long recording.
SEGMENT_SECONDS = (3.0, 15.0)
# The size limit of the mel store.
DEFAULT_MAX_GB = 500.0
