"""A small Hub on loopback, with one repository."""

import hashlib
import http.server
import json
import threading

NAME = "someone/model"


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits = {}
        self.main = None
        self.failing = set()
        self.error_code = "EntryNotFound"  # A mirror may send none.
        self.after_answer = lambda path: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def push(self, files):
        self.main = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.main] = files


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        commit = self.server.main
        status = 404
        body = b""
        if self.path.startswith(f"/{NAME}/resolve/"):
            revision, name = self.path.removeprefix(f"/{NAME}/resolve/").split("/", 1)
            commit = commit if revision == "main" else revision
            if name in hub.failing:
                status = 503
            elif name in hub.commits[commit]:
                status = 200
                body = hub.commits[commit][name].encode()
        elif "/tree/" in self.path:
            status, body = (404, b"") if "chat_templates" in self.path else (200, b"[]")
        elif self.path.startswith(f"/api/models/{NAME}"):
            status = 200
            body = json.dumps({"id": NAME, "sha": commit}).encode()
        hub.after_answer(self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header(*(("X-Error-Code", hub.error_code) if status == 404 else ("X-Repo-Commit", commit)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
