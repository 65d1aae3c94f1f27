"""Run as a module, this is Flower's SuperLink with two guards that no option gives.

As shipped it lets any login on the machine submit a run, and so run code as its owner. And it
reads a node's whole request before it checks the signature.
"""

import asyncio
import os
import socket
import sys
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import PlainTextResponse
from flwr.proto.fleet_pb2 import DeactivateNodeRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.superlink.cli import flower_superlink
from flwr.superlink.dependencies.linkstate import get_linkstate
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_SMALL_BODY = 10_000  # bytes; it is left to Flower, so that a poll is not checked twice
_ESTABLISHED = "01"  # a socket that its process has closed is listed as root's
_LOOKS = 3  # the kernel's list can skip a line if it changes while it is read


class _OwnerOnly(HttpToolsProtocol):
    """Answers 403 on a connection that another user has opened. Only Linux tells who that was."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if sys.platform == "linux" and _user_at(self.client, self.server) != os.geteuid():
            self.app = PlainTextResponse("Forbidden: this SuperLink is another user's.", 403)


def _user_at(client: Any, server: Any) -> int | None:
    """Return the user who holds the client's end of a connection within this machine."""
    if not (client and server):
        return None
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (client, server)
    ]
    for _ in range(_LOOKS):
        for fields in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
            if fields[1:4] == [*ends, _ESTABLISHED]:
                return int(fields[7])
    return None


def _may_be_read(request: Request) -> bool:
    """A node's large body is read only if an admitted key has signed its headers."""
    is_small = int(request.headers.get("content-length", _SMALL_BODY + 1)) <= _SMALL_BODY
    if is_small or not request.scope["path"].startswith("/v1/fleet/"):
        return True
    try:
        key = b64decode(request.headers[FLEET_HTTP_PUBLIC_KEY_HEADER])
        node = get_linkstate(request).get_node_id_by_public_key(key) or 0
        request.state.protobuf_request = DeactivateNodeRequest(node_id=node)  # for the unread one
        authenticate_node(request)
    except (KeyError, ValueError, HTTPException):
        return False
    return True


def _serve(app: FastAPI, **options: Any) -> None:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _may_be_read(Request({**scope, "app": app, "state": {}})):
            await app(scope, receive, send)
        else:
            await PlainTextResponse("Invalid SuperNode authentication", 401)(scope, receive, send)

    uvicorn.run(guarded, http=_OwnerOnly, ws="none", **options)


if __name__ == "__main__":
    command = cast(Any, sys.modules["flwr.superlink.cli.flower_superlink"])
    command.uvicorn = SimpleNamespace(run=_serve)
    command.get_popen_detach_kwargs = dict  # its helpers stay in its process group, and end with it
    flower_superlink()
