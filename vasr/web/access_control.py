"""Access control: every request but the health check needs the token, and cross-site requests are rejected."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Collection
from urllib.parse import urlencode, urlsplit
from wsgiref.types import WSGIEnvironment

from flask import Flask, Response, abort, redirect, render_template, request
from werkzeug.wrappers import Request
from werkzeug.wrappers import Response as BaseResponse

TOKEN_PATH = re.compile(r"/token/(?P<token>[^/]+)(?P<path>.*)", re.DOTALL)
PATH_TOKEN_KEY, PATH_DEPTH_KEY = "vasr.token", "vasr.depth"  # in the WSGI environment
HEALTH_PATH = "/api/health"  # open to load balancers; it tells only whether the gallery is loaded
TOKEN_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install_access_control(app: Flask, host_names: Collection[str], token: str) -> None:
    """Check every request. Each path is also served under /token/TOKEN/, so that one base URL gives access."""
    names = {name.lower() for name in ("localhost", socket.gethostname(), *host_names)}
    wsgi_app = app.wsgi_app
    app.wsgi_app = lambda environ, start_response: wsgi_app(extract_path_token(environ), start_response)  # type: ignore[method-assign]

    @app.before_request
    def check_request() -> BaseResponse | None:
        if request.path == HEALTH_PATH:
            return None
        _check_host(names)
        _check_site()
        return _check_token(token)

    @app.after_request
    def add_headers(response: Response) -> Response:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response


def _check_host(names: Collection[str]) -> None:
    """Reject an unknown Host header, which prevents DNS rebinding."""
    try:
        name = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)  # an IP address cannot be rebound
    except ValueError:
        abort(403, "The Host header is not a name of this server. Use its IP address, or pass --allow-host NAME.")


def _check_site() -> None:
    """Reject cross-site requests, except navigation to the page."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
    if site == "same-origin":  # only the browser can set this header, and a proxy may have rewritten Host
        return
    is_cross_origin = origin is not None and origin.partition("://")[2] != request.headers["Host"]
    is_navigation = (
        request.method == "GET" and request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    )
    if is_cross_origin or (site != "none" and not is_navigation):
        abort(403, "Cross-site requests are not allowed. Use the server's own page.")


def extract_path_token(environ: WSGIEnvironment) -> WSGIEnvironment:
    """Return the environment with a leading /token/TOKEN moved from its path to PATH_TOKEN_KEY."""
    environ = environ | {PATH_DEPTH_KEY: environ["PATH_INFO"].count("/") - 1}
    match = TOKEN_PATH.fullmatch(environ["PATH_INFO"])
    return environ | {PATH_TOKEN_KEY: match["token"], "PATH_INFO": match["path"] or "/"} if match else environ


def has_token(incoming: Request, token: str) -> bool:
    """Return whether a request carries the token in its URL, its Authorization header or its cookie."""
    header_token = incoming.authorization.token if incoming.authorization else None
    request_token = _get_url_token(incoming) or header_token or incoming.cookies.get(_get_cookie_name(incoming)) or ""
    return secrets.compare_digest(request_token.encode(), token.encode())


def _get_url_token(incoming: Request) -> str | None:
    return incoming.environ.get(PATH_TOKEN_KEY) or (incoming.args.get("token") if incoming.path == "/" else None)


def _get_cookie_name(incoming: Request) -> str:
    return f"vasr-{incoming.environ['SERVER_PORT']}"  # browsers share cookies among a host's ports


def _get_relative_root() -> str:
    """Return the page's URL relative to the request's, which holds under any path prefix that a proxy adds."""
    return "../" * request.environ[PATH_DEPTH_KEY] or "./"


def _check_token(token: str) -> BaseResponse | None:
    """Reject a request without the token. A token in the page's URL is moved to a cookie by redirects."""
    if not has_token(request, token):
        if "text/html" not in request.accept_mimetypes.values():  # only a browser's navigation asks for it by name
            abort(
                401,
                "The token is missing or wrong. Open the URL that `vasr serve` printed, "
                "or send `Authorization: Bearer TOKEN`.",
            )
        page = render_template("token_page.html", root=_get_relative_root())
        return Response(page, 401, {"Content-Security-Policy": TOKEN_PAGE_POLICY})
    if request.path != "/" or not _get_url_token(request):
        return None
    arguments = [(name, value) for name, value in request.args.items(multi=True) if name != "token"]
    if PATH_TOKEN_KEY in request.environ:
        return redirect(f"{_get_relative_root()}?{urlencode([*arguments, ('token', token)])}")
    response = redirect(f"./?{urlencode(arguments)}".removesuffix("?"))
    # Without a path, the cookie is for this URL's directory, so other applications behind a proxy do not receive it.
    response.set_cookie(_get_cookie_name(request), token, path=None, httponly=True, samesite="Lax")
    return response
