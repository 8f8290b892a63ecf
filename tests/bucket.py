"""A stand-in for Cloud Storage on loopback: as much of its JSON API as our two clients use."""

import base64
import contextlib
import email
import hashlib
import http.server
import itertools
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

_GENERATIONS = itertools.count(1)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def fail(self, status):
        self.reply(status, {"error": {"code": status, "message": "refused"}})

    def describe(self, name):
        content, generation = self.server.objects[name]
        return {
            **{"kind": "storage#object", "bucket": "bucket", "name": name},
            **{"size": str(len(content)), "generation": str(generation), "metageneration": "1"},
            **dict.fromkeys(("updated", "timeCreated"), "2027-01-01T00:00:00.000Z"),
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "crc32c": base64.b64encode(google_crc32c.Checksum(content).digest()).decode(),
        }

    def store(self, name, content):
        self.server.objects[name] = content, next(_GENERATIONS)
        return self.describe(name)

    def listing(self, prefix="", delimiter="\0", **_):
        names = sorted(name for name in self.server.objects if name.startswith(prefix))
        parts = {name: name.removeprefix(prefix).partition(delimiter) for name in names}
        return {
            "kind": "storage#objects",
            "items": [self.describe(name) for name, part in parts.items() if not part[1]],
            "prefixes": sorted({prefix + head + mark for head, mark, _ in parts.values() if mark}),
        }

    def download(self, name):
        content, generation = self.server.objects[name]
        headers = {"x_goog_generation": generation, "x_goog_metageneration": 1}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(200, content, **headers)
        first, last = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        span = f"bytes {first}-{last}/{len(content)}"
        return self.reply(206, content[first : last + 1], Content_Range=span, **headers)

    def parts(self, body):
        header = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
        return [
            part.get_payload(decode=True)
            for part in email.message_from_bytes(header + body).get_payload()
        ]

    def serve(self):
        url, objects = urlsplit(self.path), self.server.objects
        query, body = (
            dict(parse_qsl(url.query)),
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        name = url.path.partition("/b/bucket/o/")[2]
        name = unquote(name) or query.get("name", "")
        generation = str(objects.get(name, (b"", 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return self.fail(412)
        if url.path.startswith("/batch"):
            doomed = re.findall(r"DELETE \S*/b/bucket/o/([^\s?]+)", body.decode())
            for each in doomed:
                objects.pop(unquote(each), None)
            answer = "--x\r\nHTTP/1.1 204 No Content\r\n\r\n" * len(doomed) + "--x--"
            return self.reply(200, answer.encode(), Content_Type="multipart/mixed; boundary=x")
        if query.get("uploadType") == "multipart":
            about, content = self.parts(body)
            return self.reply(200, self.store(json.loads(about)["name"], content))
        if query.get("uploadType") == "resumable":
            target = f"http://{self.headers['Host']}/upload/storage/v1/b/bucket/o/{json.loads(body)['name']}"
            return self.reply(200, Location=target)
        if url.path.startswith("/upload"):
            return self.reply(200, self.store(name, body))
        if not name:
            return self.reply(
                200, self.listing(**query) if url.path.endswith("/o") else {"name": "bucket"}
            )
        if name not in objects:
            return self.fail(404)
        if self.command == "DELETE":
            del objects[name]
            return self.reply(204)
        return (
            self.download(name)
            if query.get("alt") == "media"
            else self.reply(200, self.describe(name))
        )

    def do_GET(self):
        with self.server.lock:
            self.serve()

    do_POST = do_PUT = do_DELETE = do_GET


@contextlib.contextmanager
def bucket(contents):
    """Yields gs://bucket's objects, and the environment that sends every client there."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects = {name: (content, next(_GENERATIONS)) for name, content in contents.items()}
        server.handle_error = lambda *_: None  # clients hang up on requests that they duplicated
        server.lock, address = threading.Lock(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        environment = {
            **dict.fromkeys(
                ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{address}"
            ),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
            **{"GOOGLE_AUTH_TOKEN_FOR_TESTING": "none", "FSSPEC_GCS_TOKEN": "anon"},
            **{"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "TENSORSTORE_GCS_HTTP_VERSION": "v1"},
            **{"GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent", "no_proxy": "*"},
        }
        try:
            yield server.objects, environment
        finally:
            server.shutdown()
