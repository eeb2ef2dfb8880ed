"""A spot instance's metadata service (IMDSv2), written apart from the program's own mock."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        lifetime = int(self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0))
        if self.path == "/latest/api/token" and 1 <= lifetime <= 21600:
            self.reply(200, self.server.token)
        else:
            self.reply(400)

    def do_GET(self):
        if self.headers.get("X-aws-ec2-metadata-token") != self.server.token:
            self.reply(401)
        elif self.path in self.server.items:
            self.reply(200, self.server.items[self.path])
        else:
            self.reply(404)

    def reply(self, status, body=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class MetadataService(HTTPServer):
    def __init__(self, instance_id):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = secrets.token_hex()
        self.items = {"/latest/meta-data/instance-id": instance_id}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def interrupt(self, deadline):
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(deadline))
        notice = json.dumps({"action": "terminate", "time": when})
        self.items["/latest/meta-data/spot/instance-action"] = notice

    def close(self):
        self.shutdown()
        self.server_close()
