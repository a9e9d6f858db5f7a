# SPDX-License-Identifier: MIT
"""What can go wrong between a client and its stores."""


class Error(Exception):
    """The base of the others."""


class StoreError(Error):
    """A store refused a request, or could not be reached even after retries."""


class ScopeError(StoreError):
    """A store's token lacks the scope that a request needs."""


class PhotoError(Error):
    """One photo is gone, has changed or cannot be decoded."""


class MismatchError(Error):
    """The stores' models differ from each other, or from the client's."""
