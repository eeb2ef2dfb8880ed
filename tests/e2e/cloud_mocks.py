"""Each cloud's metadata service on loopback, refusing whatever its vendor says that it refuses."""

import json
import secrets
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from urllib.parse import parse_qsl, urlsplit


def iso(when):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        cloud = self.server
        target = urlsplit(self.path)
        self.route, self.query = target.path, dict(parse_qsl(target.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        cloud.requests.append(time.monotonic())
        if cloud.fault == "hang":
            cloud.closing.wait()
        elif cloud.fault == "truncated":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 90\r\n\r\nTRUE")
        elif cloud.fault:
            self.reply(*cloud.fault)
        elif "X-Forwarded-For" in self.headers:
            self.reply(403)
        else:
            self.reply(*cloud.answer(self))

    do_GET = do_PUT = do_POST = serve

    def reply(self, status, body="", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Cloud(ThreadingHTTPServer):
    """Set `fault` to "hang", "truncated" or a status and a body, and every request gets that."""

    request_queue_size = 64

    def __init__(self, machine):
        super().__init__(("127.0.0.1", 0), Handler)
        self.machine = machine
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.flags = ("--spot-aware", "--notice-source", self.source, "--metadata-url", self.url)
        self.requests = []
        self.fault = None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A worker that is killed leaves broken pipes."""


class TokenCloud(Cloud):
    def __init__(self, machine):
        self.expire_token()
        self.items = {"instance-id": machine, **self.zone}
        super().__init__(machine)

    def expire_token(self):
        self.token = secrets.token_urlsafe()

    def answer(self, request):
        if request.command == "PUT":
            lifetime = int(request.headers.get(f"{self.token_header}-ttl-seconds", 0))
            valid = request.route == "/latest/api/token" and 1 <= lifetime <= 21600
            return (200, self.token) if valid else (400,)
        if request.headers.get(self.token_header) != self.token:
            return (self.bad_token_status,)
        item = self.items.get(request.route.removeprefix("/latest/meta-data/"))
        return (404, "<html>Not Found</html>") if item is None else (200, item)


class Aws(TokenCloud):
    source = "aws"
    zone = MappingProxyType({"placement/availability-zone": "eu-west-1b"})
    token_header = "X-aws-ec2-metadata-token"
    bad_token_status = 401

    def interrupt(self, deadline):
        notice = {"action": "terminate", "time": iso(deadline)}
        self.items["spot/instance-action"] = json.dumps(notice)

    def retire(self, deadline):
        start = time.strftime("%d %b %Y %H:%M:%S GMT", time.gmtime(deadline)).lstrip("0")
        event = {"Code": "instance-retirement", "State": "active", "NotBefore": start}
        self.items["events/maintenance/scheduled"] = json.dumps([event])

    def scale_in(self, _deadline):
        self.items["autoscaling/target-lifecycle-state"] = "Terminated"

    def recommend_rebalance(self):
        hint = {"noticeTime": iso(time.time())}
        self.items["events/recommendations/rebalance"] = json.dumps(hint)


class Alibaba(TokenCloud):
    source = "alibaba"
    zone = MappingProxyType({"zone-id": "cn-hangzhou-i"})
    token_header = "X-aliyun-ecs-metadata-token"
    bad_token_status = 403

    def interrupt(self, deadline):
        self.items["instance/spot/termination-time"] = iso(deadline)


class Gcp(Cloud):
    source = "gcp"

    def __init__(self, machine):
        self.changed = threading.Condition()
        self.values = {
            "id": machine,
            "zone": "projects/12/zones/us-central1-a",
            "preempted": "FALSE",
            "maintenance-event": "NONE",
        }
        self.long_polls = set()
        super().__init__(machine)

    def answer(self, request):
        key = request.route.removeprefix("/computeMetadata/v1/instance/")
        if request.headers.get("Metadata-Flavor") != "Google":
            return (403,)
        if key not in self.values:
            return (404,)
        with self.changed:
            if request.query.get("wait_for_change") == "true":
                self.long_polls.add(key)
                seen = request.query.get("last_etag", self.etag(key))
                timeout = int(request.query.get("timeout_sec", 3600))
                self.changed.wait_for(lambda: self.etag(key) != seen, timeout)
            return 200, self.values[key], {"ETag": self.etag(key), "Metadata-Flavor": "Google"}

    def etag(self, key):
        return self.values[key].encode().hex()[:16]

    def set(self, key, value):
        with self.changed:
            self.values[key] = value
            self.changed.notify_all()

    def interrupt(self, _deadline):
        self.set("preempted", "TRUE")

    def retire(self, _deadline):
        self.set("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")


class Azure(Cloud):
    source = "azure"

    def __init__(self, machine):
        self.events = []
        self.acknowledged = []
        self.throttled = False
        super().__init__(machine)

    def answer(self, request):
        if sum(when > time.monotonic() - 1 for when in self.requests[-6:]) > 5:
            self.throttled = True
            return (429,)
        if request.headers.get("Metadata") != "true" or "api-version" not in request.query:
            return (400,)
        if request.route == "/metadata/instance/compute/name":
            return (200, self.machine) if request.query.get("format") == "text" else (400,)
        if request.route == "/metadata/instance/compute/zone":
            return (200, "2") if request.query.get("format") == "text" else (400,)
        if request.route != "/metadata/scheduledevents":
            return (404,)
        if request.command == "POST":
            self.acknowledged += [r["EventId"] for r in json.loads(request.body)["StartRequests"]]
            return (200,)
        return 200, json.dumps({"DocumentIncarnation": len(self.events), "Events": self.events})

    def interrupt(self, deadline, *others):
        event = {
            "EventId": "event-1",
            "EventType": "Preempt",
            "EventStatus": "Scheduled",
            "Resources": [self.machine, *others],
            "NotBefore": formatdate(deadline, usegmt=True),
        }
        self.events = [event]


# Every way in which a cloud gives notice: the source that it shows as, its mock, and its trigger.
NOTICES = {
    "aws": (Aws, Aws.interrupt),
    "aws-maintenance": (Aws, Aws.retire),
    "aws-autoscaling": (Aws, Aws.scale_in),
    "gcp": (Gcp, Gcp.interrupt),
    "gcp-maintenance": (Gcp, Gcp.retire),
    "azure": (Azure, Azure.interrupt),
    "alibaba": (Alibaba, Alibaba.interrupt),
}
