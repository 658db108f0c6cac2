"""Failures that a user can put right."""


class FedcxrError(Exception):
    """Names a cause and its remedy. The command line prints it without a traceback."""


class ConfigError(FedcxrError):
    """A setting is missing, misspelt or impossible."""


class DataError(FedcxrError):
    """A site's data cannot be used. The text may name files, so it never leaves the site."""
