"""A stand-in for the Hugging Face Hub on loopback, which serves folders and takes no uploads."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_COMMIT = "c0" * 20


@contextmanager
def serving_hub(models):
    """Yields its URL, and a list of the requests. `models` has a folder for each id."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            requests.append((self.command, path))
            found = re.fullmatch(r"(/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+)?/?(.*)", path)
            if not (found and (folder := models.get(found[2]))):
                return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
            files = {file.name: file.read_bytes() for file in folder.iterdir()}
            digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
            if not found[1]:
                headers = {"X-Repo-Commit": _COMMIT, "ETag": f'"{digests[found[4]]}"'}
                return self.answer(200, files[found[4]], headers)
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": digests[name]}
                for name, content in files.items()
            ]
            body = listing if found[3] == "tree" else {"id": found[2], "sha": _COMMIT}
            return self.answer(200, json.dumps(body).encode(), {})

        do_HEAD = do_GET

        def answer(self, status, body, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
