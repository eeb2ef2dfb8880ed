"""Adds the live page to Dask's dashboard, on the dashboard's own port."""

import posixpath
from collections.abc import Callable
from typing import Any

from distributed import Scheduler
from tornado import httpclient, web

_NAME = "sluice"
_HEADERS_PASSED_ON = (
    "Cache-Control",
    "Content-Security-Policy",
    "Content-Type",
    "Sluice-Time",
    "WWW-Authenticate",
)


class _Proxy(web.RequestHandler):
    def initialize(self, page_url: Callable[[], str | None]) -> None:
        self._page_url = page_url

    async def get(self, path: str) -> None:
        if (url := self._page_url()) is None:
            raise web.HTTPError(404)
        password = self.request.headers.get("Authorization")
        # The server is in this process, and its certificate names the host that others know.
        answer = await httpclient.AsyncHTTPClient().fetch(
            url + path,
            headers={"Authorization": password} if password else {},
            raise_error=False,
            validate_cert=False,
        )
        self.set_status(answer.code)
        for name in answer.headers.keys() & _HEADERS_PASSED_ON:
            self.set_header(name, answer.headers[name])
        self.write(answer.body)


def add_page(scheduler: Scheduler, page_url: Callable[[], str | None]) -> None:
    """Does nothing if the scheduler has no dashboard. `page_url` returns None once it is gone."""
    for application in scheduler.http_application.applications:
        if (variables := _template_variables(application)) is None:
            continue
        path = posixpath.join("/", variables["prefix"].strip("/"), _NAME)
        if _NAME not in variables["pages"]:
            variables["pages"].append(_NAME)
        scheduler.http_application.add_handlers(
            ".*",
            [
                (path, web.RedirectHandler, {"url": f"{_NAME}/", "permanent": False}),
                (f"{path}/(|api/status|api/losses)", _Proxy, {"page_url": page_url}),
            ],
        )


def _template_variables(application: Any) -> dict[str, Any] | None:
    """Dask binds one dictionary of them to the function behind each of Bokeh's pages."""
    if (status := getattr(application, "applications", {}).get("/status")) is None:
        return None
    _, variables = status.application.handlers[0]._func.args
    return variables  # type: ignore[no-any-return]
