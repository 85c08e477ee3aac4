"""schemathesis on every route, in a workspace with one of everything: never a 500, and always a cause."""

import re
from functools import partial

import pytest
import schemathesis
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st
from schemathesis import GenerationMode

from broker_emulator.control.routes import router
from broker_emulator.crewx import service as crewx
from broker_emulator.relay import service as relay
from support.crew import Crew
from support.furniture import NAMES, furnish, valid_body
from support.spoiling import AWKWARD, examples, spoiled

pytestmark = pytest.mark.slow

WORDS = ["alice", "bob", "builder", "ops", "general", "run", "spawn", "spawn:claude", "release", "tools", "claude"]
WORDS += [each for each in AWKWARD if isinstance(each, str)]
CONTROL = FastAPI(routes=router.routes).openapi()


def describe(endpoint):
    """One route as an OpenAPI document, from the models that it parses with."""
    names = re.findall(r"\{(\w+)\}", endpoint.path)
    operation = {
        "parameters": [{"name": n, "in": "path", "required": True, "schema": {"type": "string"}} for n in names]
    }
    shared = {}

    def schema_of(model):
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        shared.update(schema.pop("$defs", {}))
        return schema

    if query := endpoint.parameters.get("query"):
        fields = schema_of(query)["properties"].items()
        operation["parameters"] += [{"name": name, "in": "query", "schema": schema} for name, schema in fields]
    if body := endpoint.parameters.get("body"):
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema_of(body)}}}
    paths = {endpoint.path: {endpoint.method.lower(): operation | {"responses": {"default": {"description": ""}}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "", "version": "1"},
        "paths": paths,
        "components": {"schemas": shared},
    }


def with_known_words(schema):
    """A made-up name is nearly always a 404, so each string may also be one that the workspace knows."""
    if isinstance(schema, list):
        return [*map(with_known_words, schema)]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and not {"enum", "const"} & schema.keys():
        return {"anyOf": [{"type": "string", "enum": WORDS}, schema]}
    return {key: with_known_words(value) for key, value in schema.items()}


def fuzz(document, method, path, callers, ids, valid=lambda caller: None):
    operation = schemathesis.openapi.from_dict(with_known_words(document))[path][method]
    cases = operation.as_strategy(GenerationMode.POSITIVE) | operation.as_strategy(GenerationMode.NEGATIVE)
    answered = []

    @examples(40)
    @given(cases, st.sampled_from(callers), st.integers(0, 4), st.data())
    def check(case, caller, real_ids, data):
        if isinstance(case.body, dict) and (usual := valid(caller)) and data.draw(st.booleans()):
            # Mostly valid, so that it gets past the look-ups to the work itself.
            own = {key: usual[key] for key in operation.body[0].definition["schema"]["properties"] if key in usual}
            case.body = data.draw(spoiled(case.body | own))
        for part, name in re.findall(r"([\w-]+)/\{(\w+)\}", path):
            if real_ids or name == "slug" or part == "workspaces":
                case.path_parameters = (case.path_parameters or {}) | {name: ids.get(part, "none")}
        for name in {"wait", "wait_ms"} & set(case.query or ()):  # a long wait is no hang
            case.query[name] = 1 if str(case.query[name]).isdecimal() else "x"
        headers = {"authorization": f"Bearer {caller.token}"}
        response = case.call(base_url=caller.url, headers=headers, timeout=20, proxies={"no_proxy": "*"})
        assert response.status_code < 500 or "unavailable" in response.text, response.text
        assert response.status_code < 400 or response.json()["error"]["message"]
        answered.append(response.status_code)

    check()
    assert answered


@pytest.mark.parametrize("endpoint", relay.ENDPOINTS, ids=lambda endpoint: f"{endpoint.method} {endpoint.path}")
def test_a_relay_route(api, endpoint):
    made = furnish(api, "word")
    callers = [made.callers[letter] for letter in endpoint.who or [""]]
    fuzz(
        describe(endpoint),
        endpoint.method,
        endpoint.path,
        callers,
        NAMES | made.ids,
        partial(valid_body, path=endpoint.path, agent_id=made.alice.id),
    )


def crewx_furniture(workspace, api):
    admin = Crew(api, workspace.user_token, f"/api/workspaces/{workspace.slug}")
    agent = admin.agent(machine := admin.machine())
    agent.call("POST", "/start")
    command = machine.claim()
    ids = {"workspaces": workspace.slug, "agents": agent.id, "machines": machine.id}
    ids |= {"commands": command["id"], "runs": command["run_id"]}
    body = admin.enrollment() | {"lease_id": command["lease_id"], "status": "failed", "machine_id": machine.id}
    body |= {"folder_id": "f", "adapter": "a", "permission": "p", "reason": "crashed", "text": "x"}
    return {"machine": machine.api, "run": machine.runner(command).api, "admin": admin.api}, ids, body


@pytest.mark.parametrize("endpoint", crewx.ENDPOINTS, ids=lambda endpoint: f"{endpoint.method} {endpoint.path}")
def test_a_crewx_route(relay_workspace, api, endpoint):
    callers, ids, body = crewx_furniture(relay_workspace, api)
    fuzz(
        describe(endpoint),
        endpoint.method,
        endpoint.path,
        [callers.get(endpoint.who, callers["admin"])],
        ids,
        lambda _: body,
    )


@pytest.mark.parametrize(
    ("method", "path"), [(method.upper(), path) for path, item in CONTROL["paths"].items() for method in item]
)
def test_a_control_route(relay_emulator, relay_workspace, api, method, path):
    furnish(api, "word")
    fuzz(CONTROL, method, path, [api.with_token(relay_emulator.admin_token)], {"workspaces": relay_workspace.id})
