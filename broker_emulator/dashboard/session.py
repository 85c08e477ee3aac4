"""A browser's sign-in. It is derived from the admin token, so any replica can check it and a new token ends it."""

import hmac

from starlette.requests import Request
from starlette.responses import Response

from broker_emulator.core.errors import Refusal


def _cookie_name(request: Request) -> str:
    """A host's ports share their cookies, so with one name two emulators would sign each other out."""
    return f"relaylab_{request.headers['host'].rpartition(']')[2].partition(':')[2] or 'session'}"


def _proof(request: Request) -> str:
    """Not the token itself, since servers on those other ports are sent the cookie too."""
    return hmac.digest(request.app.state.admin_token.encode(), b"dashboard session", "sha256").hex()


def is_signed_in(request: Request) -> bool:
    return hmac.compare_digest(request.cookies.get(_cookie_name(request), "").encode(), _proof(request).encode())


def sign_in(request: Request, response: Response, token: str) -> None:
    if not hmac.compare_digest(token.strip().encode(), request.app.state.admin_token.encode()):
        raise Refusal(401, "unauthorized", "That is not this emulator's admin token")
    response.set_cookie(_cookie_name(request), _proof(request), httponly=True, samesite="lax")


def sign_out(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), httponly=True, samesite="lax")


def require(request: Request) -> None:
    """The guard has refused every foreign Origin. A browser names one on each POST, so none is refused as well."""
    if not is_signed_in(request):
        raise Refusal(401, "unauthorized", "This browser is not signed in")
    if request.method == "POST" and "origin" not in request.headers:
        raise Refusal(403, "origin_not_allowed", "A form must come from the dashboard's own pages")
