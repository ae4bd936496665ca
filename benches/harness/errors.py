"""The two reasons for which a figure can be missing."""


class Failure(Exception):
    """A measurement or its set-up went wrong. The benchmark exits with status 1."""

    label = "failed"


class Unavailable(Failure):
    """A measurement cannot be made on this machine or by this user."""

    label = "unavailable"
