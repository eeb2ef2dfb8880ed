"""As much of a ClearML server as Sluice uses. It checks each request against the schema in the
clearml package, and unregisters only the calling user's own workers, as the real one does."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import jwt
from clearml.backend_api.services.v2_23 import auth, tasks, workers

SIGNING_KEY = "made-up-and-as-long-as-the-library-wants"
REQUESTS = {
    "auth.login": auth.LoginRequest,
    "workers.get_all": workers.GetAllRequest,
    "workers.unregister": workers.UnregisterRequest,
    "tasks.get_all": tasks.GetAllRequest,
    "tasks.stopped": tasks.StoppedRequest,
    "tasks.failed": tasks.FailedRequest,
    "tasks.update": tasks.UpdateRequest,
    "tasks.enqueue": tasks.EnqueueRequest,
}
# The status that each call sets, and those that it may start from.
TRANSITIONS = {
    "tasks.stopped": ("stopped", {"in_progress", "failed"}),
    "tasks.failed": ("failed", {"in_progress", "stopped", "failed"}),
    "tasks.enqueue": ("queued", {"created", "stopped"}),
}


class StandIn(ThreadingHTTPServer):
    """An access key is the name of its user. Only `root` may act as another."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.workers = {}
        self.tasks = {}
        self.silent = set()
        self.broken = set()
        self.changes = []
        self.violations = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add_worker(self, name, task=None):
        self.workers[name] = {"id": name, "user": {"id": "agent"}, "last_activity_time": "0"}
        if task:
            self.workers[name]["task"] = {"id": task}
            self.tasks.setdefault(task, {"tags": ["mine"], "execution": {"queue": "gpu"}})
            self.tasks[task] |= {"id": task, "status": "in_progress", "last_worker": name}

    def agent_exits(self, name, status, reason):
        """Does what clearml-agent 3.0.3 does as it ends its task and itself."""
        task = self.tasks[self.workers.pop(name)["task"]["id"]]
        message = f"Changed by clearml-agent {name}"
        task |= {"status": status, "status_reason": reason, "status_message": message}

    def answer(self, endpoint, user, body):
        if endpoint == "auth.login":
            claims = {"user": user, "api_version": "2.23", "exp": int(time.time()) + 86400}
            return {"token": jwt.encode(claims, SIGNING_KEY)}
        if endpoint == "workers.get_all":
            for name in self.workers.keys() - self.silent:
                self.workers[name]["last_activity_time"] = str(time.time())
            return {"workers": list(self.workers.values())}
        if endpoint == "tasks.get_all":
            assert body["id"], "an empty list of ids asks for all tasks"
            fields = {field.partition(".")[0] for field in body["only_fields"]}
            found = [self.tasks[task] for task in body["id"] if task in self.tasks]
            return {"tasks": [{key: one[key] for key in fields & one.keys()} for one in found]}

        self.changes.append(endpoint)
        if endpoint == "workers.unregister":
            if user == self.workers[body["worker"]]["user"]["id"]:
                del self.workers[body["worker"]]
        elif endpoint == "tasks.update":
            self.tasks[body["task"]]["tags"] = body["tags"]
        else:
            task = self.tasks[body["task"]]
            status, allowed = TRANSITIONS[endpoint]
            assert task["status"] in allowed, f"{endpoint} of a task that is {task['status']}"
            task |= {"status": status, "status_message": body["status_message"]}
            task["status_reason"] = body["status_reason"]
            task["queued_in"] = body.get("queue")
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            status, data = self.serve(self.path.rpartition("/")[2])
        except Exception as error:
            self.server.violations.append(f"{self.path}: {error!r}")
            status, data = 400, {}
        meta = {"result_code": status, "result_msg": self.responses[status][0]}
        text = json.dumps({"meta": meta, "data": data}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST

    def serve(self, endpoint):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        schema = REQUESTS[endpoint]._schema
        jsonschema.Draft4Validator(schema | {"additionalProperties": False}).validate(body)
        proof = self.headers["Authorization"].split()[1]
        if endpoint == "auth.login":
            user = base64.b64decode(proof).decode().partition(":")[0]
        else:
            user = jwt.decode(proof, SIGNING_KEY, algorithms=["HS256"])["user"]
        if other := self.headers.get("X-Clearml-Act-As"):
            if user != "root":
                return 403, {}
            user = other
        if endpoint in self.server.broken:
            return 500, {}
        return 200, self.server.answer(endpoint, user, body)

    def log_message(self, *_):
        pass
