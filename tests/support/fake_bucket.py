"""A small S3 server on loopback, for the faults that MinIO cannot be made to show."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape, unescape

_WHEN = "Thu, 01 Jan 2026 00:00:00 GMT"


class FakeBucket(ThreadingHTTPServer):
    """One bucket of any name, which takes every key and checks no signature."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.objects = {}
        self.ignored_headers = ()
        self.failure = None
        """A status and an error code, with which each request of `failing_methods` is answered."""
        self.failing_methods = ("GET", "HEAD", "PUT", "POST")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up without reading an object."""


def _tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path[1:].partition("/")[2]), dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.failure and self.command in self.server.failing_methods:
            self.fail(*self.server.failure)
        elif self.command == "PUT":
            self.put(key, body)
        elif self.command == "POST":
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            for each in keys:
                objects.pop(unescape(each), None)
            deleted = "".join(f"<Deleted><Key>{each}</Key></Deleted>" for each in keys)
            self.reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
        elif "list-type" in query:
            self.list(query)
        elif key in objects:
            self.reply(200, objects[key])
        else:
            self.fail(404, "NoSuchKey")

    do_GET = do_HEAD = do_PUT = do_POST = handle_any

    def put(self, key, body):
        objects = self.server.objects
        for name in self.server.ignored_headers:
            del self.headers[name]
        wanted = self.headers["If-Match"]
        if (wanted and (key not in objects or wanted != _tag(objects[key]))) or (
            self.headers["If-None-Match"] and key in objects
        ):
            return self.fail(412, "PreconditionFailed")
        objects[key] = body
        return self.reply(200, b"", _tag(body))

    def list(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key, content in sorted(self.server.objects.copy().items()):
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                name = escape(f"{prefix}{folder}/")
                entries[name] = f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size>"
                    "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                )
        listed = "".join(sorted(entries.values()))
        self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())

    def fail(self, status, code):
        region = "<Region>eu-west-3</Region>" * (code == "AuthorizationHeaderMalformed")
        self.reply(status, f"<Error><Code>{code}</Code>{region}</Error>".encode())

    def reply(self, status, body, tag=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", tag or _tag(body))
        self.send_header("Last-Modified", _WHEN)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
