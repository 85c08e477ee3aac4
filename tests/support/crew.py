"""A plain client for the CrewX routes, which knows nothing of Bridge."""

import secrets


class Crew:
    def __init__(self, api, token, prefix, **about):
        self.api, self.token, self.prefix = api.with_token(token), token, prefix
        vars(self).update(about)

    def request(self, method, path="", body=None, **params):
        return self.api.request(method, self.prefix + path, body, params=params)

    def call(self, method, path="", body=None, **params):
        __tracebackhide__ = True
        response = self.request(method, path, body, **params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def refusal(self, method, path="", body=None):
        __tracebackhide__ = True
        response = self.request(method, path, body)
        (error,) = response.json().values()
        assert error.keys() == {"code", "message"} | ({"fields"} if response.status_code == 422 else set())
        return response.status_code, error["code"]

    def enrollment(self, code=None, install_id=None):
        code = code or self.call("POST", "/enrollment-codes")["code"]
        return {
            "code": code,
            "install_id": install_id or secrets.token_hex(),
            "name": "m",
            "platform": "linux",
            "version": "1",
        }

    def machine(self, **options):
        body = self.enrollment(**options)
        enrolled = Crew(self.api, None, "/api/bridge").call("POST", "/enroll", body)
        return Crew(self.api, enrolled["token"], "/api/bridge", id=enrolled["machine_id"], enrolled_with=body)

    def agent(self, machine, name="a"):
        body = {
            "name": name,
            "machine_id": machine.id,
            "folder_id": "f1",
            "adapter": "scripted",
            "permission": "standard",
        }
        id = self.call("POST", "/agents", body)["id"]
        return Crew(self.api, self.token, f"{self.prefix}/agents/{id}", id=id)

    def claim(self, **params):
        return self.call("POST", "/commands/claim", **params)["command"]

    def finish(self, command, status="succeeded", **more):
        return self.call("PUT", f"/commands/{command['id']}/outcome", {"status": status, **more})

    def beat(self, *run_ids, **more):
        return self.call("POST", "/heartbeat", {"version": "1", "active_run_ids": run_ids, **more})

    def runner(self, command):
        return Crew(self.api, command["run_token"], "/api/agent")
