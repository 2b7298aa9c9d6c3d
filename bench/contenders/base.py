"""What every contender has."""

SIZE = 8


class Contender:
    name = ""
    cleans = "no"  # whether the next borrower gets a clean session
    new_loop = None  # for those that are used from asyncio

    def __init__(self, url):
        self.url = url

    def counts(self):
        """Further measures of the latest round."""
        return {}
