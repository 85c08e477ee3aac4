"""Plain clients that know nothing of our SDK: HTTP, the node socket and the stream."""

import itertools
import json
import ssl
from contextlib import ExitStack

import httpx
from websockets.sync.client import connect

_ids = itertools.count()


class Api:
    """Calls with one token. `get`, `post`, `patch` and `delete` expect success and return the data."""

    def __init__(self, url, token, stack=None, client=None, **about):
        self.url, self.token = url, token
        self.stack = stack or ExitStack()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.client = client or self.stack.enter_context(httpx.Client(verify=tls, trust_env=False, timeout=20))
        vars(self).update(about)

    def with_token(self, token, **about):
        return Api(self.url, token, self.stack, self.client, **about)

    def request(self, method, path, body=None, headers=None, **options):
        auth = {"authorization": f"Bearer {self.token}"} if self.token else {}
        return self.client.request(method, self.url + path, json=body, headers=auth | (headers or {}), **options)

    def _data(self, method, path, body=None, **options):
        __tracebackhide__ = True
        response = self.request(method, path, body, **options)
        assert response.is_success, response.text
        return None if response.status_code == 204 else response.json().get("data")

    def get(self, path, **params):
        return self._data("GET", path, params=params or None)

    def post(self, path, body=None, **options):
        return self._data("POST", path, body, **options)

    def patch(self, path, body):
        return self._data("PATCH", path, body)

    def delete(self, path):
        return self._data("DELETE", path)

    def refusal(self, method, path, body=None, **options):
        """The status and code of an error, whose envelope is checked."""
        __tracebackhide__ = True
        response = self.request(method, path, body, **options)
        envelope = response.json()
        assert envelope.keys() == {"ok", "error"}, envelope
        assert envelope["ok"] is False
        assert envelope["error"].keys() == {"code", "message"}
        assert envelope["error"]["message"]
        return response.status_code, envelope["error"]["code"]

    def agent(self, name, **fields):
        created = self.post("/v1/agents", {"name": name, **fields})
        return self.with_token(created["token"], id=created["id"], name=name)

    def observer(self, *scopes, **filters):
        body = {"name": f"observer-{next(_ids)}", "scopes": [f"{scope}:read" for scope in scopes], "filters": filters}
        created = self.post("/v1/observer-tokens", body)
        return self.with_token(created["token"], id=created["id"])

    def node(self, name, **fields):
        created = self.post("/v1/nodes", {"name": name, **fields})
        return self.with_token(created["token"], id=created["id"], name=name)

    def say(self, text, channel="general", **fields):
        return self.post(f"/v1/channels/{channel}/messages", {"text": text, **fields})

    def invoke(self, action, input=None, *, node=None, **options):
        return self.post(f"/v1{f'/nodes/{node}' if node else ''}/actions/{action}/invoke", {"input": input}, **options)

    def invocation(self, ack):
        return self.get(f"/v1/actions/{ack['action_name']}/invocations/{ack['invocation_id']}")

    def socket(self, path="/v1/node/ws", **options):
        address = f"{self.url.replace('http', 'ws', 1)}{path}?token={self.token}"
        return Socket(self.stack.enter_context(connect(address, max_size=None, close_timeout=1, **options)), self)

    def provider(self, *capabilities, **fields):
        """With a node's token: a registered socket."""
        socket = self.socket()
        socket.registered = socket.register(*capabilities, **fields)["data"]
        return socket

    def connect(self):
        """With an agent's token: its direct node's socket, as the official SDKs open it."""
        direct = self.post("/v1/agent/node-token", {})
        node = self.with_token(direct["token"], id=direct["node_id"], name=direct["node_name"])
        return node.provider(provider=None, max_agents=1, tags=["implicit", "direct", "sdk"])

    def stream(self):
        return self.socket("/v1/ws")


class Socket:
    def __init__(self, connection, owner):
        self.connection, self.owner = connection, owner
        self.unread = []

    def send(self, type, **fields):
        self.connection.send(json.dumps({"v": 1, "type": type, **fields}))

    def _receive(self):
        return json.loads(self.connection.recv(timeout=20))

    def take(self, wanted):
        """The first frame that is wanted. Others are kept for later."""
        position = 0
        while True:
            if position == len(self.unread):
                self.unread.append(self._receive())
            if wanted(self.unread[position]):
                return self.unread.pop(position)
            position += 1

    def next(self, type):
        return self.take(lambda frame: frame["type"] == type)

    def ask(self, type, **fields):
        """The reply or error."""
        frame_id = f"r{next(_ids)}"
        self.send(type, id=frame_id, **fields)
        return self.take(lambda frame: frame.get("id") == frame_id)

    def arrived(self, type=None):
        """All that was sent before now. The answer to a frame that changes nothing marks the point."""
        if "node" in self.connection.request.path:
            self.ask("delivery.ack", agent="", up_to_seq=0)
        else:
            self.connection.send('{"type": "ping"}')
            self.next("pong")
        found = [frame for frame in self.unread if type in (None, frame["type"])]
        self.unread = [frame for frame in self.unread if frame not in found]
        return found

    def register(self, *capabilities, provider="tools", instance=None, **fields):
        frame = {"name": self.owner.name, "node_id": self.owner.id, "max_agents": 0, "tags": [], "version": "1"}
        if provider is not None:
            frame["provider"] = {"name": provider, "instance_id": instance or f"i{next(_ids)}"}
        listed = [each if isinstance(each, dict) else {"name": each} for each in capabilities]
        return self.ask("node.register", capabilities=listed, **frame | fields)

    def heartbeat(self, **fields):
        return self.ask("node.heartbeat", **{"active_agents": 0, "handlers_live": True} | fields)

    def result(self, invocation, **outcome):
        return self.ask("action.result", invocation_id=invocation["invocation_id"], **outcome)

    def close(self):
        self.connection.close()
