"""The link that signs a browser in."""

from urllib.parse import urlencode


def link(url: str, admin_token: str) -> str:
    return f"{url}/?{urlencode({'token': admin_token})}"
