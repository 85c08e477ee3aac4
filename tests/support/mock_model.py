"""A model on loopback that speaks the three APIs that codex, claude and fast-agent call.

It answers with every `note-<word>` in the conversation so far, which shows what the harness remembered. A message that
holds `CALL <tool> <JSON>;` gets that tool call, and the tool's result is then the answer.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def decide(history):
    """Gives a text, or a tool's name and arguments."""
    spoken = [item for item in history if item.get("role") not in ("system", "developer")]
    last = spoken[-1]
    parts = last["content"] if isinstance(last.get("content"), list) else []
    results = [part["content"] for part in parts if part.get("type") == "tool_result"]
    if results or last.get("role") == "tool" or last.get("type") == "function_call_output":
        return "The tool said: " + " ".join(texts(results or last.get("output") or last.get("content")))
    if call := re.search(r"CALL (\S+) (\{.*\});", "\n".join(texts(last))):
        return call[1], call[2]
    heard = "\n".join(texts([item for item in spoken if item.get("role") == "user"]))
    return "I heard " + " ".join(dict.fromkeys(re.findall(r"note-\w+", heard)))


def responses(request):
    answer, id = decide(request["input"]), uuid.uuid4().hex
    if isinstance(answer, str):
        item = {"type": "message", "role": "assistant", "id": id, "content": [{"type": "output_text", "text": answer}]}
    else:
        namespace, _, name = answer[0].rpartition("/")
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": answer[1]}
        item |= {"namespace": namespace} if namespace else {}
    return [{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": {"id": id}}]


def messages(request):
    answer, id = decide(request["messages"]), uuid.uuid4().hex
    if isinstance(answer, str):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}, "end_turn"
    else:
        block = {"type": "tool_use", "id": f"toolu_{id}", "name": answer[0], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": answer[1]}, "tool_use"
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 1, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def completions(request):
    answer, id = decide(request["messages"]), uuid.uuid4().hex
    if isinstance(answer, str):
        delta, finish = {"content": answer}, "stop"
    else:
        function = {"name": answer[0], "arguments": answer[1]}
        delta, finish = {"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}, "tool_calls"
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
    return [{"id": id, "choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}]


class MockModel:
    def __init__(self):
        self.requests = []
        self.refusing = False
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                api = {"responses": responses, "messages": messages, "completions": completions}
                make = api.get(self.path.partition("?")[0].rpartition("/")[2])
                if model.refusing or make is None:
                    error = {"type": "error", "error": {"type": "authentication_error", "message": "bad key"}}
                    return self.answer(401 if make else 404, "application/json", json.dumps(error))
                model.requests.append(request)
                lines = [
                    (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
                    for event in make(request)
                ]
                return self.answer(
                    200, "text/event-stream", "".join(lines) + "data: [DONE]\n\n" * (make is completions)
                )

            def answer(self, status, kind, body):
                self.send_response(status)
                self.send_header("content-type", kind)
                self.send_header("content-length", str(len(body.encode())))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def heard(self):
        return "\n".join(texts(self.requests))

    def close(self):
        self._server.shutdown()
        self._server.server_close()
